package itest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestGroupSkipsNothingAsMembersComeAndGo(t *testing.T) {
	t.Parallel()
	addr := startBroker(t)
	for name, balancer := range map[string]kgo.GroupBalancer{
		"eager":       kgo.RangeBalancer(),
		"cooperative": kgo.CooperativeStickyBalancer(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := dialBroker(t, addr)
			b.createTopic(name, 6)
			history := b.append(name, "history", 600)
			b.awaitEviction(name)
			load := startLoad(b, name, 6, 5*time.Millisecond)
			g := &churningGroup{broker: b, name: name, balancer: balancer, seen: map[entry]bool{}}

			first := g.join()
			g.awaitWork(first)
			second, third := g.join(), g.join()
			g.awaitWork(first, second, third)
			first.client.Close()
			g.awaitWork(second, third)
			second.kill()
			fourth := g.join()
			g.awaitWork(third, fourth)

			want := append(history, load.stop()...)
			testbed.Eventually(t, func() error {
				g.mu.Lock()
				defer g.mu.Unlock()
				for _, e := range want {
					if !g.seen[e] {
						return fmt.Errorf("no member got %v", e)
					}
				}
				return nil
			})
		})
	}
}

// A churningGroup is a consumer group of the topic with the same name.
type churningGroup struct {
	*broker
	name     string
	balancer kgo.GroupBalancer

	mu   sync.Mutex
	seen map[entry]bool
}

type groupMember struct {
	client *kgo.Client
	// kill cuts the member's connections for good, so that it neither commits nor leaves.
	kill      func()
	processed int // guarded by the group's mutex
}

func (g *churningGroup) join() *groupMember {
	alive, kill := context.WithCancel(context.Background())
	m := &groupMember{kill: kill}
	m.client = g.client(
		kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.name), kgo.Balancers(g.balancer),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(100*time.Millisecond),
		kgo.AutoCommitInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.RetryTimeout(time.Second),
		kgo.Dialer(func(_ context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(alive, network, addr)
			if err == nil {
				context.AfterFunc(alive, func() { _ = conn.Close() })
			}
			return conn, err
		}))

	var polling sync.WaitGroup
	polling.Go(func() {
		for {
			fetches := m.client.PollFetches(alive)
			if alive.Err() != nil || errors.Is(fetches.Err0(), kgo.ErrClientClosed) {
				return // what a killed member has just fetched is lost with it
			}
			g.mu.Lock()
			for r := range fetches.RecordsAll() {
				g.seen[entryOf(r)] = true
				m.processed++
			}
			g.mu.Unlock()
		}
	})
	g.t.Cleanup(func() {
		m.client.Close()
		kill()
		polling.Wait()
	})
	return m
}

// awaitWork returns once the group is stable with exactly these members, and each has since
// processed records.
func (g *churningGroup) awaitWork(members ...*groupMember) {
	g.t.Helper()
	testbed.Eventually(g.t, func() error {
		described, err := g.admin.DescribeGroups(patient(g.t), g.name)
		if d := described[g.name]; err == nil && (d.State != "Stable" || len(d.Members) != len(members)) {
			return fmt.Errorf("the group is %s with %d members, want Stable with %d", d.State, len(d.Members), len(members))
		}
		return err
	})
	g.mu.Lock()
	for _, m := range members {
		m.processed = 0
	}
	g.mu.Unlock()
	testbed.Eventually(g.t, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		for i, m := range members {
			if m.processed < 50 {
				return fmt.Errorf("member %d has processed only %d records", i, m.processed)
			}
		}
		return nil
	})
}
