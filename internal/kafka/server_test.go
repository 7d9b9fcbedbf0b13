package kafka

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDocsListTheAdvertisedVersions(t *testing.T) {
	page, err := os.ReadFile("../../docs/kafka.md")
	check(t, err)
	expect := func(t *testing.T, n *node, clustered bool) {
		var documented, advertised []string
		for _, row := range regexp.MustCompile(`(?m)^\| (\d+) \| (\w+) \| (\d+)–(\d+) \|(.*)`).FindAllStringSubmatch(string(page), -1) {
			if clustered || !strings.Contains(row[5], "only in a cluster") {
				documented = append(documented, strings.ToLower(strings.Join(row[1:5], " ")))
			}
		}
		for _, k := range n.dial().do(kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse).ApiKeys {
			name := strings.Replace(kmsg.NameForKey(k.ApiKey), "PartitionAssignments", "PartitionReassignments", 1) // as Kafka calls it
			advertised = append(advertised, strings.ToLower(fmt.Sprint(k.ApiKey, " ", name, " ", k.MinVersion, " ", k.MaxVersion)))
		}
		equal(t, "number of APIs", len(documented), len(advertised))
		for i := range advertised {
			equal(t, "row", documented[i], advertised[i])
		}
	}
	expect(t, startNode(t), false)
	inCluster(t, func(t *testing.T, f *fleet) { expect(t, f.nodes[0], true) })
}

func TestEveryAdvertisedVersionIsAnswered(t *testing.T) {
	askAll := func(n *node) {
		for _, api := range n.server.advertisedAPIs() {
			for version := api.MinVersion; version <= api.MaxVersion; version++ {
				c, request := n.dial(), at(version, kmsg.RequestForKey(api.ApiKey))
				if produce, ok := request.(*kmsg.ProduceRequest); ok {
					produce.Acks = acksOne
				}
				c.do(request)
				c.Close()
			}
		}
	}
	askAll(startNode(t))
	inCluster(t, func(_ *testing.T, f *fleet) { askAll(f.nodes[1]) })
}

func TestNewerAPIVersionsIsAnsweredInV0(t *testing.T) {
	n := startNode(t)
	c := n.dial()
	c.send(at(99, kmsg.NewPtrApiVersionsRequest()))
	refusal := c.receive(kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse)
	expectCode(t, refusal.ErrorCode, kerr.UnsupportedVersion)
	retry := c.do(at(3, kmsg.NewPtrApiVersionsRequest())).(*kmsg.ApiVersionsResponse)
	expectCode(t, retry.ErrorCode, nil)
	equal(t, "versions", refusal.ApiKeys, retry.ApiKeys)

	for cluster, want := range map[string]*kerr.Error{n.server.clusterID(): nil, "another": kerr.RebootstrapRequired} {
		expectCode(t, c.do(&kmsg.ApiVersionsRequest{Version: 5, ClusterID: &cluster}).(*kmsg.ApiVersionsResponse).ErrorCode, want)
	}
}

func TestBadFramesEndTheConnectionAfterEarlierResponses(t *testing.T) {
	n := startNode(t, func(n *node) { n.serverO.MaxRequestBytes = 2 << 20 })
	declare := func(size uint32, rest ...byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, size), rest...)
	}
	crowded := produceOf("t", 0, nil)
	crowded.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, maxRequestEntries)
	framer := client{}
	for name, frame := range map[string][]byte{
		"empty":               declare(0),
		"negative size":       declare(math.MaxUint32),
		"above the limit":     declare(2<<20 + 1),
		"large Metadata":      declare(maxControlBytes+1, 0, 3),
		"HTTP":                []byte("GET / HTTP/1.1\r\n\r\n"),
		"short header":        declare(3, 0, 3, 0),
		"negative key":        declare(10, 255, 255, 0, 0, 0, 0, 0, 0, 0, 0),
		"unknown key":         declare(10, 99, 99, 0, 0, 0, 0, 0, 0, 0, 0),
		"huge array":          declare(14, 0, 3, 0, 1, 0, 0, 0, 0, 0, 0, 127, 255, 255, 255),
		"transaction":         framer.frame(kmsg.NewPtrEndTxnRequest()),
		"new group protocol":  framer.frame(kmsg.NewPtrConsumerGroupHeartbeatRequest()),
		"version too old":     framer.frame(at(3, fetchOf("t", 0))),
		"too many partitions": framer.frame(crowded),
	} {
		t.Run(name, func(t *testing.T) {
			c := n.dial()
			c.t = t
			c.write(append(c.frame(metadataOf(12)), frame...))
			c.receive(metadataOf(12))
			c.expectClosed()
		})
	}
}

func TestRequestsStayWithinTheMemoryLimit(t *testing.T) {
	const memory = 16 << 20
	n := startNode(t, func(n *node) { n.engineO.MemoryBytes = memory })
	for key, limit := range map[kmsg.Key]uint32{kmsg.Produce: memory / requestShare, kmsg.Metadata: memory / controlShare} {
		c := n.dial()
		c.write(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, limit+1), uint16(key)))
		c.expectClosed()
	}
}

func TestStalledLargeFramesDoNotStarveOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, stalled = 1 << 20, 20
		n := startNode(t, piped, func(n *node) { n.serverO.MaxInFlightBytes = size })
		n.createTopic("t", nil)
		stall := func(sent int) *client {
			c := n.dial()
			c.write(append(binary.BigEndian.AppendUint32(nil, size), make([]byte, sent)...))
			synctest.Wait()
			return c
		}
		timeToAppend := func(bytes int) time.Duration {
			began := time.Now()
			n.dial().append("t", 0, batchOf(t, strings.Repeat("x", bytes)))
			return time.Since(began)
		}
		stall(100)
		equal(t, "wait behind a size alone", timeToAppend(size/2), 0)

		holder := stall(readBufferBytes - sizeBytes)
		for range stalled {
			stall(readBufferBytes - sizeBytes)
		}
		equal(t, "wait of a small request", timeToAppend(100), 0)
		if waited := timeToAppend(size / 2); waited == 0 || waited > contendedSilence+(stalled+1)*progressInterval {
			t.Fatalf("a large request waited %v", waited)
		}
		holder.expectClosed()

		alone, began := stall(readBufferBytes), time.Now()
		alone.expectClosed()
		equal(t, "patience when nobody waits", time.Since(began).Truncate(time.Second), maxStall)
	})
}

func TestIdleAndDeafClientsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const idle = time.Minute
		n := startNode(t, piped, func(n *node) { n.serverO.IdleTimeout = idle })
		n.createTopic("t", nil)
		busy, silent, deaf := n.dial(), n.dial(), n.dial()
		busy.append("t", 0, batchOf(t, strings.Repeat("x", spliceBytes)))
		deaf.send(fetchOf("t", 0))
		for _, open := range []int{2, 1, 1} {
			time.Sleep(idle * 3 / 4)
			busy.do(metadataOf(12))
			equal(t, "open connections", len(n.server.slots), open)
		}
		silent.expectClosed()
		deaf.expectClosed()
	})
}

func TestConnectionLimit(t *testing.T) {
	n := startNode(t, func(n *node) { n.serverO.MaxConnections = 1 })
	first := n.dial()
	first.do(metadataOf(12))
	n.dial().expectClosed()
	first.Close()
	eventually(t, "a free slot", func() bool { return len(n.server.slots) == 0 })
	n.dial().do(metadataOf(12))
}

func TestIdleConnectionsHoldLittleMemory(t *testing.T) {
	const connections = 100
	n := startNode(t, quiet) // What is shipped would count, as the bucket is in memory.
	n.createTopic("t", settings.Overrides{"durability": "page-cache"})
	n.warm("t")
	before := liveHeap()
	for range connections {
		c := n.dial()
		c.append("t", 0, batchOf(t, strings.Repeat("x", readBufferBytes)))
		c.do(fetchOf("t", 0))
	}
	if each := (liveHeap() - before) / connections; each > 8<<10 {
		t.Fatalf("an idle connection holds %d bytes", each)
	}
}

func TestCloseFinishesRequestsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow atomic.Bool
		n := startNode(t, piped, func(n *node) {
			n.faults = func(membucket.Request) (f membucket.Fault) {
				if slow.Load() {
					f.Delay = time.Second
				}
				return f
			}
		})
		n.createTopic("t", settings.Overrides{"durability": "bucket"})
		writer, reader, idle, deaf := n.dial(), n.dial(), n.dial(), n.dial()
		writer.append("t", 0, batchOf(t, "a"))
		slow.Store(true)
		produce, fetch := produceOf("t", 0, batchOf(t, "b")), waiting(time.Minute, fetchOf("t", 1))
		writer.send(produce)
		reader.send(fetch)
		deaf.send(metadataOf(12))
		synctest.Wait()

		began, closed := time.Now(), make(chan struct{})
		go func() {
			defer close(closed)
			n.server.Close()
		}()
		expectCode(t, fetched(reader.receive(fetch))[0].ErrorCode, nil)
		idle.expectClosed()
		equal(t, "time to end a long poll", time.Since(began), 0)
		equal(t, "offset", produced(writer.receive(produce)).BaseOffset, 1)
		writer.expectClosed()
		<-closed
		equal(t, "time to give up on a client that does not read", time.Since(began), closeGrace)
	})
}

func TestServeRefusesABadAdvertisedAddress(t *testing.T) {
	o := startNode(t).serverO
	for _, o.Advertise = range []string{"host", ":9092", "host:0", "host:http"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		server := NewServer(o)
		if err := server.Serve(listener); err == nil || !strings.Contains(err.Error(), o.Advertise) {
			t.Errorf("%q: got %v", o.Advertise, err)
		}
		server.Close()
	}
}

func TestHalfClosedClientGetsItsResponses(t *testing.T) {
	n := startNode(t)
	n.createTopic("t", nil)
	c, request := n.dial(), produceOf("t", 0, batchOf(t, "a"))
	c.send(request)
	check(t, c.Conn.(*net.TCPConn).CloseWrite())
	expectCode(t, produced(c.receive(request)).ErrorCode, nil)
	_, err := c.readFrame()
	equal(t, "end", err, io.EOF)
}

func TestBufferSizes(t *testing.T) {
	for size := readBufferBytes; size < 4<<20; size += size/9 + 1 {
		b := getBuffer(size)
		if got := len(b.bytes); got < size || got > size+size/4 {
			t.Fatalf("got %d bytes for %d", got, size)
		}
		b.release()
	}
}
