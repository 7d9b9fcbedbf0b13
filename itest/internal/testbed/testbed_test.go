package testbed

import (
	"os"
	"path/filepath"
	"testing"
)

func TestRootIsTheRepository(t *testing.T) {
	if _, err := os.Stat(filepath.Join(Root(), "cmd", "tierlog")); err != nil {
		t.Fatal(err)
	}
}
