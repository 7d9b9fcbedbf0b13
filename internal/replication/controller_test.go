package replication

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// In these tests a node is a digit. Alone it is the node's first run, with ' a
// later run on the same disk, and with ! a run on another. ~ marks one that is leaving.
func replicas(s string) (rs []Replica) {
	for _, m := range members(s) {
		rs = append(rs, m.Replica)
	}
	return rs
}

func members(s string) (ms Members) {
	for word := range strings.FieldsSeq(s) {
		m := Member{Replica: Replica{Node: int32(word[0] - '0')}, Leaving: strings.Contains(word, "~")}
		if strings.Contains(word, "'") {
			m.Run = 1
		} else if strings.Contains(word, "!") {
			m.Disk, m.Run = 1, 2
		}
		ms = append(ms, m)
	}
	return ms
}

func nodes(s string) []int32 { return Assignment{InSync: replicas(s)}.InSyncNodes() }

// led is a partition on nodes 0, 1 and 2, which 0 leads in epoch 5.
func led(inSync, eligible string) Assignment {
	return Assignment{
		Replicas: nodes("0 1 2"), Epoch: 5, Successor: NoNode, MinInSync: 2, Version: 1,
		InSync: replicas(inSync), Eligible: replicas(eligible),
	}
}

func describe(a Assignment) string {
	names := func(rs []Replica) (all []string) {
		for _, r := range rs {
			all = append(all, fmt.Sprint(r.Node, []string{"", "'", "!"}[r.Run]))
		}
		return all
	}
	s := fmt.Sprintf("%d@%d %v", a.Leader, a.Epoch, names(a.InSync))
	if len(a.Eligible) > 0 {
		s += fmt.Sprint(" eligible ", names(a.Eligible))
	}
	if a.Recover {
		s += " recover"
	}
	if a.Successor != NoNode {
		s += fmt.Sprint(" to ", a.Successor)
	}
	return s
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

var three = Policy{Factor: 3, MinInSync: 2}

func next(a Assignment, ms string, p Policy) Assignment {
	return NewController(members(ms), slices.Values([]Assignment{a})).Next(a, p)
}

func TestElections(t *testing.T) {
	for _, c := range []struct {
		name, inSync, eligible, members string
		unclean                         bool
		want                            string
	}{
		{"all is well", "0 1 2", "", "0 1 2", false, "0@5 [0 1 2]"},
		{"a follower dies", "0 1 2", "", "0 1", false, "0@5 [0 1]"},
		{"a follower restarts", "0 1 2", "", "0 1' 2", false, "0@5 [0 2]"},
		{"both followers die", "0 1 2", "", "0", false, "0@5 [0] eligible [1 2]"},
		{"an eligible disk is wiped", "0", "1 2", "0 1!", false, "0@5 [0] eligible [2]"},
		{"the leader dies", "0 1 2", "", "1 2", false, "1@6 [1 2]"},
		{"the leader restarts", "0 1 2", "", "0' 1 2", false, "1@6 [1 2]"},
		{"one that is behind is passed over", "0 2", "", "1 2", false, "2@6 [2] eligible [0]"},
		{"one that restarted is passed over", "0 1 2", "", "1' 2", false, "2@6 [2] eligible [0 1]"},
		{"one that is leaving is passed over", "0 1 2", "", "1~ 2", false, "2@6 [1 2]"},
		{"one that is leaving is better than none", "0 1", "", "1~ 2", false, "1@6 [1] eligible [0]"},
		{"all restart", "0 1 2", "", "0' 1' 2'", false, "0@6 [0'] eligible [1 2] recover"},
		{"an eligible replica takes over", "0", "1", "1' 2", false, "1@6 [1'] eligible [0] recover"},
		{"an eligible replica that kept running comes first", "0", "1", "0' 1 2", false, "1@6 [1] eligible [0] recover"},
		{"a disk that is down is waited for", "0", "1", "0! 2", false, "-1@5 [] eligible [1]"},
		{"unless elections may be unclean", "0", "1", "0! 2", true, "2@6 [2] recover"},
		{"which still prefer a holder", "0", "2", "1 2'", true, "2@6 [2'] eligible [0] recover"},
		{"every holder is wiped", "0", "1", "0! 1! 2", false, "2@6 [2] recover"},
		{"every replica is wiped", "0 1 2", "", "0! 1! 2!", false, "0@6 [0!] recover"},
		{"no replica runs", "0 1 2", "", "3", true, "-1@5 [0 1 2]"},
		{"the leader is leaving", "0 2", "", "0~ 1 2", false, "0@5 [0 2] to 2"},
		{"everyone is leaving", "0 1", "", "0~ 1~", false, "0@5 [0 1]"},
	} {
		p := three
		p.Unclean = c.unclean
		a := next(led(c.inSync, c.eligible), c.members, p)
		expect(t, c.name, describe(a), c.want)
		expect(t, c.name+", again", describe(next(a, c.members, p)), c.want)
	}
}

func TestChangesOfTheMinimum(t *testing.T) {
	expect(t, "lowered", describe(next(led("0", "1"), "0", Policy{Factor: 3, MinInSync: 1})), "0@5 [0]")
	expect(t, "raised", describe(next(led("0 1 2", ""), "0 1", Policy{Factor: 3, MinInSync: 3})), "0@5 [0 1] eligible [2]")
	expect(t, "above the factor", next(led("0 1 2", ""), "0 1 2", Policy{Factor: 3, MinInSync: 5}).MinInSync, 3)
}

func create(t *testing.T, ms Members, p Policy, partitions int) (all []Assignment) {
	t.Helper()
	for range partitions {
		a, ok := NewController(ms, slices.Values(all)).Create(p, 7)
		if !ok || a.Leader != a.Replicas[0] || a.Epoch != 7 || !slices.Equal(a.InSyncNodes(), a.Replicas) {
			t.Fatalf("created %+v, %t", a, ok)
		}
		all = append(all, a)
	}
	return all
}

// expectEven fails unless so many nodes appear in what is picked, each as often as the others, give or take slack.
func expectEven(t *testing.T, what string, all []Assignment, among, slack int, pick func(Assignment) []int32) {
	t.Helper()
	counts := map[int32]int{}
	for _, a := range all {
		for _, node := range pick(a) {
			counts[node]++
		}
	}
	if n := slices.Collect(maps.Values(counts)); len(n) != among || slices.Max(n)-slices.Min(n) > slack {
		t.Errorf("%s are uneven: %v", what, counts)
	}
}

func preferred(a Assignment) []int32 { return a.Replicas[:1] }

func TestPlacementIsEven(t *testing.T) {
	for _, names := range []string{"0 1 2", "0 1 2 3", "0 1 2 3 4", "0 1 2 3 4 5 6"} {
		for factor := 1; factor <= 3; factor++ {
			ms := members(names)
			all := create(t, ms, Policy{Factor: factor, MinInSync: 1}, 100)
			what := fmt.Sprintf("at factor %d on %s, ", factor, names)
			expectEven(t, what+"leaders", all, len(ms), 1, preferred)
			expectEven(t, what+"replicas", all, len(ms), 2, Assignment.Holders)
		}
	}
}

func TestALostNodesPartitionsAreShared(t *testing.T) {
	all := create(t, members("0 1 2"), three, 12)
	for _, survivors := range []string{"0 1", "0 2", "1 2"} {
		expectEven(t, "leaders on "+survivors, all, 2, 0, func(a Assignment) []int32 { return []int32{next(a, survivors, three).Leader} })
	}
}

func TestPlacementByRack(t *testing.T) {
	for _, c := range []struct {
		racks        string
		factor, want int
	}{{"aabbcc", 3, 3}, {"aaaabc", 3, 3}, {"aaab", 2, 2}, {"aaabbb", 3, 2}} {
		var ms Members
		for node, rack := range c.racks {
			ms = append(ms, Member{Replica: Replica{Node: int32(node)}, Rack: string(rack)})
		}
		all := create(t, ms, Policy{Factor: c.factor, MinInSync: 1}, 24)
		expectEven(t, "leaders on "+c.racks, all, len(ms), 0, preferred)
		for _, a := range all {
			racks := map[byte]bool{}
			for _, node := range a.Replicas {
				racks[c.racks[node]] = true
			}
			expect(t, fmt.Sprintf("racks of %v on %s", a.Replicas, c.racks), len(racks), c.want)
		}
	}
}

func TestNothingIsPlacedOnALeavingNode(t *testing.T) {
	a := create(t, members("0~ 1"), three, 1)[0]
	expect(t, "replicas", a.Replicas, nodes("1"))
	expect(t, "under the minimum", a.UnderMin(), true)
	_, ok := NewController(members("0~"), slices.Values([]Assignment{Unassigned()})).Create(three, 0)
	expect(t, "placed", ok, false)
}

func TestLeadersSpreadAsNodesJoin(t *testing.T) {
	for _, joins := range [][]string{{"0 1", "0 1 2"}, {"0 1 2"}} {
		for _, partitions := range []int{3, 12, 13, 50} {
			all := create(t, members("0"), three, partitions)
			for _, names := range joins {
				ms := members(names)
				c := NewController(ms, slices.Values(all))
				for i, a := range all {
					all[i] = c.Next(a, three)
					expect(t, "the leader before the others are in sync", describe(all[i]), "0@7 [0]")
				}
				what := fmt.Sprintf("with %d partitions on %s, ", partitions, names)
				expectEven(t, what+"leaders", all, len(ms), 1, preferred)
				expectEven(t, what+"replicas", all, len(ms), 0, Assignment.Holders)
			}
		}
	}
}

func TestAdopt(t *testing.T) {
	adopt := func(names string) Assignment {
		return NewController(members(names), slices.Values([]Assignment{})).Adopt(three, 9, 1)
	}
	expect(t, "the last leader runs", describe(adopt("0 1 2")), "1@10 [1] recover")
	expect(t, "replicas", adopt("0 1 2").Replicas, nodes("1 0 2"))
	expect(t, "it does not", describe(next(adopt("0 2"), "0 2", three)), "0@10 [0] recover")
}

func TestChangesOfTheFactor(t *testing.T) {
	two := Policy{Factor: 2, MinInSync: 2}
	a := next(led("0 2", ""), "0 1 2", two)
	expect(t, "those in sync stay", a.Replicas, nodes("0 2"))
	expect(t, "a removal raises the epoch", describe(a), "0@6 [0 2]")
	expect(t, "raised", next(a, "0 2 3", three).Replicas, nodes("0 2 3"))

	a = next(led("0", "1"), "0", two)
	expect(t, "a shrink waits for the minimum", a.Holders(), nodes("0 1 2"))
	expect(t, "and is called off with the factor", next(a, "0", three).Target, nil)
}

func reassign(t *testing.T, a Assignment, target []int32) Assignment {
	t.Helper()
	a, err := a.Reassign(target, members("0 1 2 3 4 5"))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestReassignment(t *testing.T) {
	const all = "0 1 2 3 4 5"
	a := reassign(t, led("0 1 2", ""), nodes("3 4 5"))
	expect(t, "asked twice", reassign(t, a, nodes("3 4 5")), a)
	expect(t, "holders, adding, removing", [][]int32{a.Holders(), a.Adding(), a.Removing()}, [][]int32{nodes(all), nodes("3 4 5"), nodes("0 1 2")})
	expect(t, "under-replicated", a.UnderReplicated(), false)

	a.InSync = replicas("0 1 2 3 4")
	expect(t, "one is still copying", next(a, all, three), a)
	a.InSync = replicas(all)
	a = next(a, all, three)
	expect(t, "the leader hands over first", describe(a), "0@5 [0 1 2 3 4 5] to 3")
	a.Leader, a.Epoch, a.Successor = 3, 6, NoNode
	a = next(a, all, three)
	expect(t, "done", describe(a), "3@7 [3 4 5]")
	expect(t, "the factor no longer applies", next(a, all, Policy{Factor: 1, MinInSync: 1}).Holders(), nodes("3 4 5"))

	a = next(reassign(t, led("0 1 2", ""), nodes("2 1 0")), all, three)
	expect(t, "a new order keeps the epoch", describe(a), "0@5 [0 1 2]")
	expect(t, "order", a.Replicas, nodes("2 1 0"))
}

func TestACancelledReassignmentKeepsWhatIsInSync(t *testing.T) {
	a := reassign(t, reassign(t, led("0 1 2", ""), nodes("3 4")), nodes("4 5"))
	a.Leader, a.InSync = 3, replicas("3 4")
	a = next(reassign(t, reassign(t, a, nil), nil), "3 4", three)
	expect(t, "while the old replicas are down", describe(a), "3@5 [3 4]")
	expect(t, "removing", a.Removing(), nodes("4 5 3"))
	a.Leader, a.InSync = 0, replicas("0 1 3 4")
	a = next(a, "0 1 3 4", three)
	expect(t, "once they are back", describe(a), "0@6 [0 1]")
	expect(t, "holders", a.Holders(), nodes("0 1 2"))
}

func TestRequests(t *testing.T) {
	second, leaderless := led("0 1", ""), next(led("0", "1"), "2", three)
	second.Leader = 1
	move := func(target []int32) func(Assignment, Members) (Assignment, error) {
		return func(a Assignment, ms Members) (Assignment, error) { return a.Reassign(target, ms) }
	}
	for _, c := range []struct {
		name    string
		a       Assignment
		members string
		request func(Assignment, Members) (Assignment, error)
		want    string
		err     error
	}{
		{"preferred", second, "0 1", Assignment.ElectPreferred, "1@5 [0 1] to 0", nil},
		{"preferred leads", led("0 1", ""), "0 1", Assignment.ElectPreferred, "", ErrElectionNotNeeded},
		{"preferred restarted", second, "0' 1", Assignment.ElectPreferred, "", ErrPreferredUnavailable},
		{"preferred is leaving", second, "0~ 1", Assignment.ElectPreferred, "", ErrPreferredUnavailable},
		{"preferred, unplaced", Unassigned(), "0", Assignment.ElectPreferred, "", ErrPreferredUnavailable},
		{"unclean", leaderless, "2", Assignment.ElectUnclean, "2@6 [2] recover", nil},
		{"unclean with a holder", leaderless, "1' 2", Assignment.ElectUnclean, "1@6 [1'] eligible [0] recover", nil},
		{"unclean with a leader", second, "0 1", Assignment.ElectUnclean, "", ErrElectionNotNeeded},
		{"unclean with no one", leaderless, "3", Assignment.ElectUnclean, "", ErrNoCandidate},
		{"move to nothing", second, "0 1", move([]int32{}), "", ErrBadReplicas},
		{"move to a node twice", second, "0 1", move(nodes("0 0")), "", ErrBadReplicas},
		{"move to a stranger", second, "0 1", move(nodes("0 3")), "", ErrBadReplicas},
		{"keep a replica that is down", second, "0 1", move(nodes("0 2")), "1@5 [0 1]", nil},
		{"move, unplaced", Unassigned(), "0", move(nodes("0")), "", ErrNoCandidate},
		{"cancel nothing", second, "0 1", move(nil), "", ErrNoReassignment},
	} {
		if a, err := c.request(c.a, members(c.members)); !errors.Is(err, c.err) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.err)
		} else if err == nil {
			expect(t, c.name, describe(a), c.want)
		}
	}
	expect(t, "resigned", describe(next(led("0 2", "").Resign(), "0 1 2", three)), "2@6 [2]")
	last := led("1", "")
	last.Leader = 1
	expect(t, "the last holder resigned", describe(next(last.Resign(), "0 1 2", three)), "1@6 [1] recover")
}

func TestRebalance(t *testing.T) {
	a := led("0 1", "")
	a.Leader = 1
	c := NewController(members("0 1 2"), slices.Values([]Assignment{a}))
	expect(t, "between rounds", describe(c.Next(a, three)), "1@5 [0 1]")
	c.Rebalance = true
	a = c.Next(a, three)
	expect(t, "asked", describe(a), "1@5 [0 1] to 0")
	expect(t, "the successor dies", describe(next(a, "1 2", three)), "1@5 [1] eligible [0]")
}
