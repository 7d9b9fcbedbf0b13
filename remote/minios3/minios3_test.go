package minios3_test

import (
	"testing"

	"github.com/tierlog/tierlog/internal/buckettest"
	"github.com/tierlog/tierlog/remote/minios3"
)

var driver = buckettest.DriverOf(minios3.New)

func TestOnMinIO(t *testing.T) {
	store := buckettest.StartMinIO(t)
	t.Run("Contract", func(t *testing.T) { buckettest.RunS3(t, driver, store) })
	t.Run("Faults", func(t *testing.T) { buckettest.RunFaults(t, driver, store) })
}

func TestOnGivenStore(t *testing.T) { buckettest.RunS3(t, driver, buckettest.GivenStore(t)) }

func TestOnMocks(t *testing.T) { buckettest.RunMocks(t, driver) }

func BenchmarkUpload(b *testing.B) { buckettest.BenchUpload(b, driver, buckettest.StartMinIO(b)) }
