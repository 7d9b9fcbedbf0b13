package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Jars names a class path that "make testbed" installs.
type Jars string

const (
	KafkaJars     Jars = "kafka"             // Apache Kafka 4.4: broker, tools, clients and Streams
	OldClientJars Jars = "kafka-clients-3.9" // the clients alone
)

// quickStart suits a JVM that lives for seconds.
func quickStart() []string {
	return []string{"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}
}

// Java returns a command that runs a main class in a JVM tuned to start quickly.
func Java(tb testing.TB, jars Jars, args ...string) *exec.Cmd {
	tb.Helper()
	return JavaWith(tb, jars, quickStart(), args...)
}

// JavaWith is [Java] with the caller's JVM flags, for measurements.
func JavaWith(tb testing.TB, jars Jars, flags []string, args ...string) *exec.Cmd {
	tb.Helper()
	common := []string{
		"-cp", classPath(tb, jars), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8",
	}
	return exec.Command(Program(tb, "java"), slices.Concat(flags, common, args)...)
}

func classPath(tb testing.TB, jars Jars) string {
	tb.Helper()
	return filepath.Join(Installed(tb, filepath.Join("jars", string(jars))), "*") + ":" + classDir(jars)
}

// classDir holds the programs that were compiled against jars.
func classDir(jars Jars) string { return sharedPath("classes-" + string(jars)) }

// compiling is held while a Java program is looked for and compiled.
var compiling sync.Mutex

// JavaProgram is [Java] for the class in a source file, which is compiled once.
func JavaProgram(tb testing.TB, jars Jars, source string, args ...string) *exec.Cmd {
	tb.Helper()
	class := strings.TrimSuffix(filepath.Base(source), ".java")
	compiling.Lock()
	defer compiling.Unlock()
	if _, err := os.Stat(filepath.Join(classDir(jars), class+".class")); err != nil {
		Run(tb, Java(tb, jars, "com.sun.tools.javac.Main", "-proc:none", "-d", classDir(jars), source))
	}
	return Java(tb, jars, append([]string{class}, args...)...)
}

// Tool returns a command that does what Kafka's script kafka-<name>.sh does.
func Tool(tb testing.TB, name string, args ...string) *exec.Cmd {
	tb.Helper()
	return Java(tb, KafkaJars, append([]string{ToolClass(tb, name)}, args...)...)
}

// ToolClass returns the main class behind Kafka's script kafka-<name>.sh.
func ToolClass(tb testing.TB, name string) string {
	tb.Helper()
	class, ok := map[string]string{
		"configs":             "org.apache.kafka.tools.ConfigCommand",
		"console-consumer":    "org.apache.kafka.tools.consumer.ConsoleConsumer",
		"console-producer":    "org.apache.kafka.tools.ConsoleProducer",
		"consumer-groups":     "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
		"consumer-perf-test":  "org.apache.kafka.tools.ConsumerPerformance",
		"delete-records":      "org.apache.kafka.tools.DeleteRecordsCommand",
		"dump-log":            "org.apache.kafka.tools.DumpLogSegments",
		"e2e-latency":         "org.apache.kafka.tools.EndToEndLatency",
		"get-offsets":         "org.apache.kafka.tools.GetOffsetShell",
		"leader-election":     "org.apache.kafka.tools.LeaderElectionCommand",
		"log-dirs":            "org.apache.kafka.tools.LogDirsCommand",
		"producer-perf-test":  "org.apache.kafka.tools.ProducerPerformance",
		"reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
		"storage":             "kafka.tools.StorageTool",
		"topics":              "org.apache.kafka.tools.TopicCommand",
	}[name]
	if !ok {
		tb.Fatalf("no Kafka tool is named %q", name)
	}
	return class
}
