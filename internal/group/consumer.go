package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// consumerProtocol is the one protocol type whose metadata has a known layout.
const consumerProtocol = "consumer"

// subscribedTopics reads the list of topics that starts every version of a
// consumer's metadata, and sorts it.
func subscribedTopics(metadata []byte) (topics []string, ok bool) {
	r := kbin.Reader{Src: metadata}
	r.Int16() // The version.
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		topics = append(topics, r.String())
	}
	slices.Sort(topics)
	return topics, r.Ok()
}

// subscription returns the topics that a member wants under the group's protocol, as far as is known.
func (g *group) subscription(p *profile) []string {
	metadata, _ := p.metadata(g.protocol)
	if topics, ok := subscribedTopics(metadata); ok && g.protocolType == consumerProtocol {
		return topics
	}
	return nil
}

// consumes returns a test of whether some member may be reading a topic. It
// stays valid when the group changes.
func (g *group) consumes() func(topic string) bool {
	wanted, unknown := map[string]bool{}, false
	for _, m := range g.members {
		for _, p := range m.protocols {
			topics, ok := subscribedTopics(p.Metadata)
			unknown = unknown || !ok
			for _, topic := range topics {
				wanted[topic] = true
			}
		}
	}
	return func(topic string) bool { return unknown || wanted[topic] }
}
