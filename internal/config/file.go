package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tierlog/tierlog/internal/settings"
)

const (
	maxFileBytes = 4 << 20
	// maxMerges bounds the "<<" keys followed for one mapping, which may form a cycle.
	maxMerges = 32
)

func (l *loader) readFile() error {
	f, err := os.Open(l.file)
	if err != nil {
		return err
	}
	defer f.Close()
	limited := &io.LimitedReader{R: f, N: maxFileBytes + 1}
	decoder := yaml.NewDecoder(limited)
	for documents := 0; ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		syntax, located := errors.AsType[*yaml.LoadError](err)
		switch {
		case limited.N == 0:
			return fmt.Errorf("%s is larger than %s", l.file, settings.FormatSize(maxFileBytes))
		case errors.Is(err, io.EOF):
			return nil
		case located && syntax.Mark.Line > 0:
			return fmt.Errorf("%s:%d: %s; look for a tab, a stray character or wrong indentation here or just above", l.file, syntax.Mark.Line, syntax.Message)
		case err != nil:
			return fmt.Errorf("%s: %w", l.file, err)
		}
		root := document.Content[0]
		if isNull(root) {
			continue
		}
		if documents++; documents > 1 || root.Kind != yaml.MappingNode {
			return fmt.Errorf("%s:%d: the file must hold one YAML mapping, of lines like \"key: value\"", l.file, root.Line)
		}
		l.readSection("", root)
	}
}

func (l *loader) readSection(section string, node *yaml.Node) {
	for _, e := range l.entries(section, node, strings.ToLower) {
		switch {
		case l.keys[e.key] != nil:
			if text, ok := l.scalar(e); ok {
				l.set(e.key, text)
			}
		case l.lists[e.key] != nil:
			*l.lists[e.key] = l.list(e)
		case e.key == "cluster.etcd_password":
			l.fail(e.key, "passwords stay out of this file; use etcd_password_file or etcd_password_env")
		case e.key == "topic_defaults":
			l.config.TopicDefaults = l.readSettings(e)
		case e.key == "topics":
			for _, topic := range l.entries(e.key, e.value, verbatim) {
				l.config.Topics[topic.name] = l.readSettings(topic)
			}
		case e.key == "users":
			for _, user := range l.entries(e.key, e.value, verbatim) {
				l.readUser(user)
			}
		case slices.Contains(l.keyNames(), e.key):
			l.readSection(e.key, e.value)
		default:
			l.fail(e.key, "unknown key%s", l.suggest(e))
		}
	}
}

// keyNames lists every key and section.
func (l *loader) keyNames() []string {
	names := slices.AppendSeq([]string{"topic_defaults", "topics", "users"}, maps.Keys(l.lists))
	for key := range l.keys {
		for ; key != ""; key = key[:max(strings.LastIndex(key, "."), 0)] {
			names = append(names, key)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// suggest looks for the same key at another indentation, then for a similar one.
func (l *loader) suggest(e entry) string {
	names := l.keyNames()
	if settings.CheckName(e.key) == nil {
		return "; it is a topic setting, which goes under topic_defaults or topics"
	}
	elsewhere := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasSuffix("."+name, "."+e.name) })
	if len(elsewhere) > 0 {
		// Of tls.cert_file and cluster.tls.cert_file, the first is the likelier.
		return settings.Suggest(slices.MinFunc(elsewhere, func(a, b string) int { return len(a) - len(b) }), names)
	}
	return settings.Suggest(e.key, names)
}

func (l *loader) readSettings(topic entry) settings.Overrides {
	overrides := settings.Overrides{}
	for _, e := range l.entries(topic.key, topic.value, strings.ToLower) {
		if isNull(e.value) {
			l.fail(e.key, "it has no value")
			continue
		}
		overrides[e.name] = strings.Join(l.list(e), ",")
	}
	return overrides
}

// An entry is one pair of a mapping. Its key is its name with those of the sections above it.
type entry struct {
	name, key string
	value     *yaml.Node
}

func verbatim(name string) string { return name }

// entries returns the pairs of a mapping, merged ones included, and notes where each was set.
func (l *loader) entries(section string, node *yaml.Node, normalize func(string) string) []entry {
	var entries []entry
	taken := map[string]bool{}
	mappings := []*yaml.Node{node}
	for i := 0; i < len(mappings); i++ {
		mapping := resolve(mappings[i])
		if i > maxMerges || mapping.Kind != yaml.MappingNode && !isNull(mapping) {
			l.fail(section, "it must hold indented lines like \"key: value\"")
			return nil
		}
		for pair := range slices.Chunk(mapping.Content, 2) {
			name, value := normalize(pair[0].Value), resolve(pair[1])
			key := strings.TrimPrefix(section+"."+name, ".")
			switch earlier := l.origins[key]; {
			case name == "<<" && value.Kind == yaml.SequenceNode:
				mappings = append(mappings, value.Content...)
			case name == "<<":
				mappings = append(mappings, value)
			case taken[key] && i > 0:
				// A mapping's own keys win over those that it merges.
			default:
				l.origins[key] = fmt.Sprintf("%s:%d", l.file, pair[0].Line)
				if taken[key] || earlier != "" && (l.keys[key] != nil || l.lists[key] != nil) {
					l.fail(key, "it is also set at %s", earlier)
					continue
				}
				taken[key] = true
				entries = append(entries, entry{name, key, value})
			}
		}
	}
	return entries
}

func (l *loader) scalar(e entry) (string, bool) {
	if e.value.Kind != yaml.ScalarNode {
		l.fail(e.key, "it takes a single value")
		return "", false
	}
	if isNull(e.value) {
		return "", true
	}
	return e.value.Value, true
}

// list reads a sequence of scalars. A lone scalar is a list of one.
func (l *loader) list(e entry) []string {
	items := []*yaml.Node{e.value}
	if e.value.Kind == yaml.SequenceNode || isNull(e.value) {
		items = e.value.Content
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i], _ = l.scalar(entry{e.name, e.key, resolve(item)})
	}
	return texts
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}
