package importer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

func TestOffsetsGapsAndLogStartsAreKeptForEver(t *testing.T) {
	withNode(t, func(_ *testing.T, k broker, n *node) {
		const far = 5_000_000_000
		k.segment("gaps-0", 0, plain(3, 5), plain(9, 10))
		k.segment("gaps-0", 20, plain(22, 23))
		k.segment("gaps-0", 30)
		k.segment("trimmed-0", far, plain(far, far+2), plain(far+2, far+5))
		k.segment("expired-0", 40)
		k.segment("empty-0", 0)
		k.write("log-start-offset-checkpoint", fmt.Sprintf("\ufeff0\r\n1\r\ntrimmed 0 %d\r\n", far+3))
		n.options.TopicDefaults = settings.Overrides{"retention.records": "1", "cleanup.policy": "compact,delete"}
		n.options.CheckInterval, n.options.Lease, n.options.MaxLag = time.Hour, time.Hour, time.Hour
		n.importFrom(k)
		for range 3 {
			n.holds("gaps-0", 0, 30, 3, 4, 9, 22)
			n.holds("trimmed-0", far+3, far+5, far+3, far+4)
			n.holds("expired-0", 40, 40)
			n.holds("empty-0", 0, 0)
			n.importFrom(k)
			n.restore()
			time.Sleep(3 * time.Hour)
		}
	})
}

func TestOnlyCommittedTransactionsAreImported(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		k.segment("t-0", 0, inTransaction(1, plain(0, 2)), inTransaction(2, plain(2, 3)), plain(3, 4), inTransaction(1, plain(4, 5)))
		k.segment("t-0", 5, marker(1, 5, abortMarker), inTransaction(1, plain(6, 7)), marker(2, 7, commitMarker), marker(1, 8, commitMarker),
			marker(2, 9, abortMarker), inTransaction(3, plain(10, 12)), plain(12, 13), inTransaction(2, plain(13, 14)), marker(2, 14, abortMarker))
		if p := n.importFrom(k).Topics[0].Partitions[0]; p.Records != 4 || p.Aborted != 4 || p.Undecided != 2 || !strings.Contains(p.Notes[0], "[10, 12)") {
			t.Errorf("the report is %+v", p)
		}
		n.restore().holds("t-0", 0, 15, 2, 3, 6, 12)
		slice, err := n.log("t-0").Read(n.context(), 0, 1<<20)
		succeed(t, err)
		defer slice.Release()
		data, err := slice.AppendTo(nil)
		succeed(t, err)
		for b, err := range record.Batches(data) {
			if err != nil || b.Verify() != nil || b.Transactional() {
				t.Errorf("the batch at %d is transactional or unsound: %v", b.BaseOffset(), err)
			}
		}
	})
}

func TestGroupsCarryOn(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		id, none := [16]byte{1}, [16]byte{}
		k.topicID("t-0", id)
		k.segment("t-0", 0, plain(0, 10))
		k.segment("__consumer_offsets-3", 0, commit(0, "a", "t", 2, id), commit(1, "a", "t", 4, none), commit(2, "a", "elsewhere", 1, none),
			inTransaction(1, commit(3, "a", "t", 9, id)), marker(1, 4, abortMarker),
			commit(5, "deleted", "t", 1, id), commit(6, "deleted", "t", -1, id), commit(7, "stale", "t", 5, [16]byte{2}))
		k.segment("__consumer_offsets-9", 0, inTransaction(1, commit(0, "b", "t", 10, id)), marker(1, 1, commitMarker))
		positions := func(want string) {
			t.Helper()
			groups, err := n.Offsets().Groups(n.context())
			succeed(t, err)
			got := ""
			for _, group := range groups {
				commits, err := n.Offsets().Fetch(n.context(), group)
				succeed(t, err)
				for _, c := range commits {
					got += fmt.Sprintf("%s:%s:%d:%s ", group, c.Topic, c.Offset, c.Metadata)
					for _, err := range n.log("t-0").Records(n.context(), tiering.Query{From: c.Offset, Epoch: c.Epoch, To: -1}) {
						succeed(t, err) // no false truncation
					}
				}
			}
			if got != want {
				t.Fatalf("the positions are %q, want %q", got, want)
			}
		}
		n.restart().restart().importFrom(k)
		n.restore()
		positions("a:t:4:m b:t:10:m ")
		succeed(t, n.Offsets().Commit(n.context(), "a", engine.Commit{Topic: "t", Offset: 6, Epoch: -1}))
		n.importFrom(k)
		positions("a:t:6: b:t:10:m ")
	})
}

func TestSourceLargerThanTheDiskResumesAfterCrashes(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		const diskBytes = 2 << 20
		var want []int64
		for base := int64(0); base < 100_000; base += 10_000 {
			var batches []record.Batch
			for offset := base; offset < base+10_000; offset += 100 {
				batches = append(batches, plain(offset+10, offset+100))
				for i := range int64(90) {
					want = append(want, offset+10+i)
				}
			}
			k.segment("t-0", base, batches...)
		}
		disk := memfs.New(2 * diskBytes)
		n.options.FS, n.options.DiskBytes = disk, diskBytes
		for _, share := range []int64{5, 2} {
			ctx, cancel := context.WithCancel(n.context())
			plan, err := Survey(ctx, Options{Sources: []string{k.dir}, Progress: func(step string, done, total int64) {
				if step == "importing" && done > total/share && ctx.Err() == nil {
					cancel()
					disk = disk.Kill()
				}
			}})
			succeed(t, err)
			if err := plan.Run(ctx, n.restart().Engine); !errors.Is(err, context.Canceled) {
				t.Fatalf("the import ended with %v", err)
			}
			_ = n.Close(ctx) // fails, as it must
			n.Engine, n.options.FS = nil, disk
		}
		if p := n.importFrom(k).Topics[0].Partitions[0]; p.Resumed < 50_000 || p.Resumed == p.End {
			t.Errorf("the last run began at %d", p.Resumed)
		}
		n.restore().holds("t-0", 0, 100_000, want...)
	})
}

func refusals(p *Plan) (all string) {
	for _, t := range p.Topics {
		all += strings.Join(t.Refused, "\n")
	}
	return all
}

func TestOtherDataIsNeverMixedIn(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		k.segment("extended-0", 0, plain(0, 2))
		k.segment("done-0", 0, plain(0, 2))
		k.segment("namesake-0", 0, build(0, record.Record{Value: []byte("other")}), marker(1, 1, abortMarker))
		earlier := newBroker(t)
		earlier.segment("apart-0", 0)
		earlier.segment("apart-1", 0, plain(0, 1))
		n.importFrom(k, earlier)
		for _, topic := range []string{"extended", "done", "taken"} {
			n.append(topic)
		}
		_, err := n.CreateTopic("prepared", nil, false)
		succeed(t, err)

		k.segment("extended-0", 2, plain(2, 3), plain(3, 4))
		k.segment("namesake-0", 0, plain(0, 1), marker(1, 1, abortMarker), plain(2, 3))
		k.segment("taken-0", 0, plain(5, 6))
		k.segment("apart-0", 0, plain(0, 1))
		k.segment("prepared-0", 0)
		k.segment("prepared-1", 0)
		k.segment("prepared-2", 0, plain(0, 1))
		plan := n.importFrom(k)
		for name, end := range map[string]int64{"extended-0": 3, "namesake-0": 2, "taken-0": 1, "apart-1": 1} {
			if b, _ := n.log(name).Bounds(n.context()); b.End != end || !strings.Contains(refusals(plan), name) {
				t.Errorf("%s ends at %d; refused: %s", name, b.End, refusals(plan))
			}
		}
		n.holds("prepared-2", 0, 1, 0)
		if prepared, _ := n.Topic("prepared"); plan.Refusals() != 4 || prepared.Settings.Retention != settings.Unlimited {
			t.Errorf("refused: %s; the prepared topic keeps records for %v", refusals(plan), prepared.Settings.Retention)
		}
	})
}

func TestDeclaredTopicNeedsAPolicy(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		n.options.Topics = map[string]settings.Overrides{"bare": {}, "set": {"retention.ms": "30d"}}
		k.segment("bare-0", 0, plain(0, 1))
		k.segment("set-0", 0, plain(0, 1))
		if plan := n.importFrom(k); plan.Refusals() != 1 || !strings.Contains(refusals(plan), "without a policy") {
			t.Error(refusals(plan))
		}
		n.holds("bare-0", 0, 0)
		n.holds("set-0", 0, 1, 0)
	})
}

func TestOneLimitDoesNotBringInTheDefaults(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		n.options.Topics = map[string]settings.Overrides{"declared": {"retention.bytes": "1GiB"}, "compacted": {"cleanup.policy": "compact"}}
		n.options.TopicDefaults = settings.Overrides{"retention.records": "1"}
		_, err := n.restart().CreateTopic("sized", settings.Overrides{"retention.bytes": "1GiB"}, false)
		succeed(t, err)
		for _, name := range []string{"declared-0", "compacted-0", "sized-0"} {
			k.segment(name, 0, plain(0, 2))
		}
		if plan := n.importFrom(k); plan.Refusals() != 1 || !strings.Contains(refusals(plan), "retention.ms=-1, retention.records=-1") {
			t.Errorf("refused: %s", refusals(plan))
		}
		n.holds("declared-0", 0, 0)
		sized, err := n.Topic("sized")
		succeed(t, err)
		if s := sized.Settings; s.RetentionBytes != 1<<30 || s.Retention != settings.Unlimited || s.RetentionRecords != settings.Unlimited {
			t.Errorf("the settings are %+v", s)
		}
	})
}

func TestBadPartitionsAreRefusedByName(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		oldMessage := func(size byte) record.Batch {
			return append(record.Batch{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, size, 1, 2, 3, 4, 1}, make([]byte, size-5)...)
		}
		flipped := plain(1, 2)
		flipped[100] ^= 1
		k.segment("old-0", 0, oldMessage(100), plain(1, 2))
		k.segment("tiny-0", 0, oldMessage(22))
		k.segment("flipped-0", 0, plain(0, 1), flipped, plain(2, 3))
		k.segment("short-0", 0, plain(0, 1), plain(1, 2)[:80])
		k.segment("swapping-0", 0, plain(0, 1))
		k.write("swapping-0/00000000000000000000.log.swap", "")
		k.write("recovery-point-offset-checkpoint", "0\n1\nshort 0 2\n")
		k.segment("torn-0", 0, plain(0, 1), plain(1, 2)[:80])
		k.segment("padded-0", 0, plain(0, 1), make([]byte, 500))
		k.write("padded-0/00000000000000000000.log.deleted", "x")
		for _, ignored := range []string{"__cluster_metadata-0", "__transaction_state-4", "gone-0.%032x-delete", "torn-0.%032x-future", "lent-1.%032x-stray"} {
			k.segment(strings.ReplaceAll(ignored, "%032x", fmt.Sprintf("%032x", 7)), 0, plain(0, 9))
		}
		plan := n.importFrom(k)
		for _, want := range []string{"old-0: ", "tiny-0: ", "flipped-0: ", "short-0: ", "swapping-0: ", "byte 170, after offset 0"} {
			if !strings.Contains(refusals(plan), want) {
				t.Errorf("no refusal has %q:\n%s", want, refusals(plan))
			}
		}
		if strings.Count(refusals(plan), "formats 0 and 1") != 2 || len(n.Topics()) != 2 {
			t.Errorf("%d topics were imported; refused: %s", len(n.Topics()), refusals(plan))
		}
		n.holds("torn-0", 0, 1, 0)
		n.holds("padded-0", 0, 1, 0)
	})
}

func TestAMissingSegmentIsReported(t *testing.T) {
	k := newBroker(t)
	for _, name := range []string{"compacted-0", "holed-0"} {
		k.segment(name, 0, plain(0, 2))
		k.segment(name, 7, plain(7, 8))
	}
	k.write("cleaner-offset-checkpoint", "0\n1\ncompacted 0 7\n")
	plan, err := Survey(t.Context(), Options{Sources: []string{k.dir}})
	succeed(t, err)
	compacted, holed := plan.Topics[0].Partitions[0].Notes, plan.Topics[1].Partitions[0].Notes
	if len(compacted) != 0 || len(holed) != 1 || !strings.Contains(holed[0], "[2, 7)") {
		t.Errorf("the notes are %q and %q", compacted, holed)
	}
}

func TestATopicThatLacksPartitionsIsRefused(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		commitIn := func(offset int64, topic string, partition int32, id [16]byte) record.Batch {
			key := kmsg.OffsetCommitKey{Version: 1, Group: "g", Topic: topic, Partition: partition}
			v := kmsg.OffsetCommitValue{Version: 4, Offset: 1, TopicID: id}
			return build(offset, record.Record{Key: key.AppendTo(nil), Value: v.AppendTo(nil)})
		}
		id, none := [16]byte{1}, [16]byte{}
		for _, name := range []string{"holed-0", "holed-2", "short-0", "whole-0"} {
			k.segment(name, 0, plain(0, 1))
		}
		k.topicID("whole-0", id)
		k.segment("__consumer_offsets-0", 0, commitIn(0, "short", 1, none), commitIn(1, "absent", 0, id), commitIn(2, "whole", 0, id),
			commitIn(3, "whole", 5, [16]byte{2}), commitIn(4, "deleted", 0, none), commit(5, "g", "deleted", -1, none))
		k.segment("__consumer_offsets-2", 0)
		lacking := []string{"holed-1", "short-1", "absent-0", "__consumer_offsets-1"}

		plan := n.importFrom(k)
		said := refusals(plan) + strings.Join(plan.GroupsRefused, "")
		for _, name := range lacking {
			if !strings.Contains(said, "holds the directory "+name) {
				t.Errorf("no refusal asks for %s: %s", name, said)
			}
		}
		for _, name := range []string{"holed", "short", "absent"} {
			if _, err := n.Topic(name); !errors.Is(err, engine.ErrUnknownTopic) {
				t.Errorf("a part of %s was imported: %v", name, err)
			}
		}
		if n.holds("whole-0", 0, 1, 0); plan.Refusals() != len(lacking) {
			t.Errorf("%d refusals: %s", plan.Refusals(), said)
		}
		plan, err := Survey(n.context(), Options{Sources: []string{k.dir}, Topics: []string{"whole"}})
		if succeed(t, err); refusals(plan) != "" {
			t.Errorf("topics that were not asked for are refused: %s", refusals(plan))
		}

		rest := newBroker(t)
		for _, name := range lacking {
			rest.segment(name, 0)
		}
		if plan := n.importFrom(k, rest); plan.Refusals() != 0 || len(plan.Groups[0].Commits) != 3 {
			t.Errorf("with every partition named, the commits are %v; refused: %s", plan.Groups[0].Commits, refusals(plan))
		}
		n.holds("holed-2", 0, 1, 0)
	})
}

func TestTheBestReplicaOfSeveralBrokersIsTaken(t *testing.T) {
	withNode(t, func(_ *testing.T, first broker, n *node) {
		second, later := newBroker(first.t), plain(1, 2)
		later.Place(1, kafkaEpoch+1)
		first.segment("t-0", 0, plain(0, 1))
		second.segment("t-0", 0, plain(0, 1), plain(1, 3))
		first.segment("t-1", 0, plain(0, 1), later)
		second.segment("t-1", 0, plain(0, 1), plain(1, 5))
		first.segment("t-2", 100)
		second.segment("t-2", 0, plain(0, 5))
		first.segment("t-3", 0, plain(0, 5))
		second.segment("t-3", 100)
		n.importFrom(first, second)
		n.holds("t-2", 100, 100)
		n.holds("t-3", 100, 100)
		n.holds("t-0", 0, 3, 0, 1, 2)
		n.holds("t-1", 0, 2, 0, 1)
	})
}

func TestNodeMustNotWriteInTheSource(t *testing.T) {
	source, elsewhere := t.TempDir(), t.TempDir()
	link := filepath.Join(elsewhere, "link")
	succeed(t, os.Symlink(source, link))
	for dir, apart := range map[string]bool{
		source: false, filepath.Join(source, "new", "hot"): false, filepath.Join(link, "hot"): false, filepath.Dir(source): false,
		filepath.Join(elsewhere, "hot"): true, source + "2": true,
	} {
		if err := CheckApart([]string{source}, []string{dir}); (err == nil) != apart {
			t.Errorf("%s: %v", dir, err)
		}
	}
}

func TestWhatTheOffsetsTopicLacksIsReported(t *testing.T) {
	k, none := newBroker(t), [16]byte{}
	k.segment("t-0", 0, plain(0, 10))
	k.segment("__consumer_offsets-0", 0, commit(0, "g", "t", 1, none))
	k.segment("__consumer_offsets-0", 5, inTransaction(1, commit(5, "g", "t", 9, none)))
	plan, err := Survey(t.Context(), Options{Sources: []string{k.dir}})
	succeed(t, err)
	for _, want := range []string{"__consumer_offsets-0: no file holds offsets [1, 5)", "__consumer_offsets-0: a transaction that was never decided"} {
		if !strings.Contains(strings.Join(plan.Notes, "\n"), want) {
			t.Errorf("no note has %q: %q", want, plan.Notes)
		}
	}
}

func TestTwoTopicsOfOneNameAreRefused(t *testing.T) {
	k := newBroker(t)
	k.segment("t-0", 0) // It stands in for a lost partition, and has no id.
	for i, name := range []string{"t-1", "t-2"} {
		k.segment(name, 0, plain(0, 1))
		k.topicID(name, [16]byte{1, byte(i)})
	}
	plan, err := Survey(t.Context(), Options{Sources: []string{k.dir}})
	if succeed(t, err); !strings.Contains(refusals(plan), "two topics of this name") {
		t.Errorf("refused: %q", refusals(plan))
	}
}

func TestALogThatEndsBeforeItsRecoveryPointIsReported(t *testing.T) {
	k := newBroker(t)
	k.segment("t-0", 0, plain(0, 2), make([]byte, 500))
	k.write("recovery-point-offset-checkpoint", "0\n1\nt 0 5\n")
	const want = "ends at offset 2, but Kafka had flushed it up to 5"
	plan, err := Survey(t.Context(), Options{Sources: []string{k.dir}})
	succeed(t, err)
	if notes := plan.Topics[0].Partitions[0].Notes; len(notes) != 1 || !strings.Contains(notes[0], want) || plan.Refusals() != 0 {
		t.Errorf("after a crash the notes are %q; refused: %s", notes, refusals(plan))
	}
	k.write(".kafka_cleanshutdown", "")
	plan, err = Survey(t.Context(), Options{Sources: []string{k.dir}})
	if succeed(t, err); !strings.Contains(refusals(plan), want) {
		t.Errorf("refused after a clean stop: %q", refusals(plan))
	}
}

func TestAReplicaThatWasCutShortIsReportedThoughAnotherIsTaken(t *testing.T) {
	for flushed, want := range map[string]int{"3": 0, "9": 1} {
		cut, behind := newBroker(t), newBroker(t)
		cut.segment("t-0", 0, plain(0, 2))
		cut.write("recovery-point-offset-checkpoint", "0\n1\nt 0 "+flushed+"\n")
		behind.segment("t-0", 0, plain(0, 2), plain(2, 3))
		plan, err := Survey(t.Context(), Options{Sources: []string{cut.dir, behind.dir}})
		succeed(t, err)
		notes := plan.Topics[0].Partitions[0].Notes
		if len(notes) != want || want > 0 && !strings.Contains(notes[0], cut.dir) {
			t.Errorf("with the other flushed up to %s, the notes are %q", flushed, notes)
		}
	}
}

func TestARefusedGroupIsNotReportedAsImported(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		k.segment("t-0", 0, plain(0, 2))
		k.segment("__consumer_offsets-0", 0, commit(0, "", "t", 1, [16]byte{}), commit(1, "g", "t", 1, [16]byte{}))
		if plan := n.importFrom(k); len(plan.GroupsRefused) != 1 || len(plan.Groups) != 1 || plan.Groups[0].Name != "g" {
			t.Errorf("%d groups are listed; refused: %q", len(plan.Groups), plan.GroupsRefused)
		}
	})
}

func TestAPositionPastTheEndIsReportedAndSkipsNoNewRecord(t *testing.T) {
	withNode(t, func(t *testing.T, k broker, n *node) {
		k.segment("lost-0", 0)
		k.segment("short-0", 0, plain(0, 2))
		k.segment("__consumer_offsets-0", 0, commit(0, "g", "lost", 4, [16]byte{}), commit(1, "g", "short", 4, [16]byte{}))
		plan := n.importFrom(k)
		for range 5 {
			n.append("lost")
			n.append("short")
		}
		commits, err := n.Offsets().Fetch(n.context(), "g")
		succeed(t, err)
		for i, want := range []int64{0, 2} {
			if commits[i].Offset != want {
				t.Errorf("%s goes on at %d, want %d", commits[i].Topic, commits[i].Offset, want)
			}
			if notes := plan.Topics[i].Partitions[0].Notes; len(notes) != 1 || !strings.Contains(notes[0], `group "g" is at offset 4, past the end`) {
				t.Errorf("the notes on %s are %q", commits[i].Topic, notes)
			}
		}
	})
}
