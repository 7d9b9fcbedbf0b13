package itest

import (
	"testing"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
