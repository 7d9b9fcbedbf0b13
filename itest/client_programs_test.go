package itest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// A clientProgram is a library behind one of the programs in testdata/clients. They share two
// commands, and separate fields with tabs:
//
//	produce BROKER TOPIC              reads lines of codec, key and value
//	consume BROKER TOPIC GROUP COUNT  prints lines of partition, offset, key and value
type clientProgram func(t *testing.T, args ...string) *exec.Cmd

func (p clientProgram) producer(t *testing.T, addr, topic string, batches []codecBatch) *exec.Cmd {
	var input strings.Builder
	for _, batch := range batches {
		for _, m := range batch.messages {
			fmt.Fprintf(&input, "%s\t%s\t%s\n", batch.codec, m.key, m.value)
		}
	}
	cmd := p(t, "produce", addr, topic)
	cmd.Stdin = strings.NewReader(input.String())
	return cmd
}

func (p clientProgram) produce(t *testing.T, addr, topic string, batches []codecBatch) {
	testbed.Run(t, p.producer(t, addr, topic, batches))
}

func (p clientProgram) consume(t *testing.T, addr, topic, group string, count int) []entry {
	return parseEntries(t, testbed.Run(t, p(t, "consume", addr, topic, group, strconv.Itoa(count))))
}

func clientSource(name string) string { return filepath.Join("testdata", "clients", name) }

func propertiesVariable(properties []string) string {
	return "CLIENT_PROPERTIES=" + strings.Join(properties, "\n")
}

// java takes client properties as name=value.
func java(jars testbed.Jars, properties ...string) clientProgram {
	return func(t *testing.T, args ...string) *exec.Cmd {
		cmd := testbed.JavaProgram(t, jars, clientSource("Client.java"), args...)
		cmd.Env = append(os.Environ(), propertiesVariable(properties))
		return cmd
	}
}

// python takes client properties as name=value, which only confluent-kafka reads.
func python(script string, properties ...string) clientProgram {
	return func(t *testing.T, args ...string) *exec.Cmd {
		cmd := exec.Command(testbed.Program(t, "python3"), append([]string{clientSource(script)}, args...)...)
		cmd.Env = append(os.Environ(), "PYTHONUTF8=1", "PYTHONPATH="+testbed.Installed(t, "python"), propertiesVariable(properties))
		return cmd
	}
}

func kafkaJS() clientProgram {
	return func(t *testing.T, args ...string) *exec.Cmd {
		cmd := exec.Command(testbed.Program(t, "node"), append([]string{clientSource("kafkajs_client.js")}, args...)...)
		cmd.Env = append(os.Environ(), "NODE_PATH="+testbed.Installed(t, "node/node_modules"))
		return cmd
	}
}

// kcat holds librdkafka properties as name=value.
type kcat []string

// kcatEntries is the format in which kcat prints what parseEntries reads.
const kcatEntries = `%p\t%o\t%k\t%s\n`

func (k kcat) command(t *testing.T, addr string, args ...string) *exec.Cmd {
	common := []string{"-b", addr}
	for _, property := range k {
		common = append(common, "-X", property)
	}
	return exec.Command(testbed.Program(t, "kcat"), slices.Concat(common, args)...)
}

func (k kcat) produce(t *testing.T, addr, topic string, batches []codecBatch) {
	for _, batch := range batches {
		args := []string{"-P", "-t", topic, "-K", `\t`}
		if batch.codec != "default" {
			args = append(args, "-X", "compression.codec="+batch.codec)
		}
		var input strings.Builder
		for _, m := range batch.messages {
			fmt.Fprintf(&input, "%s\t%s\n", m.key, m.value)
		}
		cmd := k.command(t, addr, args...)
		cmd.Stdin = strings.NewReader(input.String())
		testbed.Run(t, cmd)
	}
}

func (k kcat) consume(t *testing.T, addr, topic, group string, count int) []entry {
	cmd := k.command(t, addr, "-G", group, "-X", "auto.offset.reset=earliest", "-c", strconv.Itoa(count), "-f", kcatEntries, topic)
	return parseEntries(t, testbed.Run(t, cmd))
}

// writeTemp returns the path of a file that holds content until the test ends.
func writeTemp(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	mustSucceed(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
