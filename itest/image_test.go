package itest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func dockerCLI(t *testing.T, args ...string) string {
	t.Helper()
	return strings.TrimSpace(testbed.Run(t, exec.Command(testbed.Program(t, "docker"), args...)))
}

// buildDeployImage builds deploy/Dockerfile around the binary under test.
func buildDeployImage(t *testing.T) string {
	testbed.Docker(t)
	if runtime.GOOS != "linux" {
		t.Skip("the image needs a binary for Linux")
	}
	dir := t.TempDir()
	for name, source := range map[string]string{"tierlog": testbed.Binary(t), "ca-certificates.crt": authtest.NewAuthority(t).CertFile} {
		mustSucceed(t, os.WriteFile(filepath.Join(dir, name), []byte(readText(t, source)), 0o755))
	}
	image := "tierlog-test:" + strings.ToLower(rand.Text())
	dockerCLI(t, "build", "--file", deployPath("Dockerfile"), "--tag", image, dir)
	t.Cleanup(func() { dockerCLI(t, "rmi", "--force", image) })
	return image
}

func TestImage(t *testing.T) {
	t.Parallel()
	image := buildDeployImage(t)
	if user := dockerCLI(t, "inspect", "--format", "{{.Config.User}}", image); user != "65532:65532" {
		t.Errorf("the image runs as %q", user)
	}
	t.Run("killed and replaced", func(t *testing.T) { testImageIsReplaceable(t, image) })
	t.Run("compose", func(t *testing.T) { testComposeFile(t, image) })
	t.Run("compose cluster", func(t *testing.T) { testComposeCluster(t, image) })
}

// testImageIsReplaceable runs the sidecar's own configuration, under the same restrictions.
func testImageIsReplaceable(t *testing.T, image string) {
	bucket := testbed.NewBucket(t)
	file := writeTemp(t, loadKubeObjects(t, readText(t, deployPath("kubernetes/sidecar.yaml")))["ConfigMap"].Data["config.yaml"])
	mustSucceed(t, os.Chmod(file, 0o644))
	kafka, probes := testbed.FreeAddr(t), &testbed.Node{HTTP: testbed.FreeAddr(t)}
	args := []string{
		"run", "--detach", "--network=host", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges",
		"--volume=/var/lib/tierlog", "--volume=" + file + ":/etc/tierlog/config.yaml:ro",
	}
	for _, variable := range append(testbed.CredentialsEnv(),
		"TIERLOG_LISTEN_KAFKA="+kafka, "TIERLOG_LISTEN_HTTP="+testbed.FreeAddr(t), "TIERLOG_LISTEN_PROBES="+probes.HTTP,
		"TIERLOG_REMOTE_URL="+bucket.URL(), "TIERLOG_REMOTE_ENDPOINT="+bucket.Endpoint, "TIERLOG_REMOTE_LEASE=2s",
	) {
		args = append(args, "--env="+variable)
	}
	start := func() string {
		id := dockerCLI(t, slices.Concat(args, []string{image, "serve", "--config", "/etc/tierlog/config.yaml"})...)
		t.Cleanup(func() {
			if t.Failed() {
				log, _ := exec.Command("docker", "logs", "--tail=40", id).CombinedOutput()
				t.Logf("container %.12s:\n%s", id, log)
			}
			dockerCLI(t, "rm", "--force", "--volumes", id)
		})
		testbed.Eventually(t, probes.Ready)
		return id
	}

	first := start()
	b := dialBroker(t, kafka)
	b.createTopic("orders", 3)
	before := b.append("orders", "before", 500)
	dockerCLI(t, "kill", first)
	dockerCLI(t, "wait", first)

	second := start()
	b.expectLog("orders", before)
	b.expectLog("orders", before, b.append("orders", "after", 100))
	metrics, err := probes.Get("/metrics")
	mustSucceed(t, err)
	expectOutput(t, metrics, `^tierlog_appended_records_total{topic="orders"} 100$`, `^tierlog_bucket_requests_total{operation="put"} [1-9]`)

	dockerCLI(t, "stop", "--time=60", second)
	if code := dockerCLI(t, "wait", second); code != "0" {
		t.Errorf("the container exited with code %s on a stop", code)
	}
}

// composeProject returns a function that runs Compose on a project, which lasts as long as the test.
func composeProject(t *testing.T, file string, variables ...string) func(args ...string) string {
	project := "tierlog-test-" + strings.ToLower(rand.Text())
	env := slices.Concat(os.Environ(), variables, []string{"MINIO_IMAGE=" + testbed.MinIOImage(t)})
	compose := func(args ...string) string {
		t.Helper()
		cmd := extraTool(t, "docker-compose", append([]string{"--file", deployPath(file), "--project-name", project}, args...)...)
		cmd.Env = env
		return testbed.Run(t, cmd)
	}
	compose("config", "--quiet")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose("logs", "--tail=20"))
		}
		compose("down", "--volumes", "--timeout=0")
	})
	return compose
}

func testComposeFile(t *testing.T, image string) {
	kafka, web := testbed.FreeAddr(t), testbed.FreeAddr(t)
	_, kafkaPort, _ := net.SplitHostPort(kafka)
	_, httpPort, _ := net.SplitHostPort(web)
	password := rand.Text()
	compose := composeProject(t, "compose.yaml", "TIERLOG_PASSWORD="+password, "IMAGE="+image, "KAFKA_PORT="+kafkaPort, "HTTP_PORT="+httpPort)

	compose("up", "--wait")
	expectOutput(t, compose("exec", "-T", "tierlog", "tierlog", "config", "check", "--config", "/etc/tierlog/config.yaml"), `is valid`)
	rebound, err := http.NewRequestWithContext(patient(t), http.MethodGet, "http://"+web+"/v1/topics", nil)
	mustSucceed(t, err)
	rebound.Host = "rebound.example:" + httpPort
	response, err := http.DefaultClient.Do(rebound)
	mustSucceed(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusUnauthorized {
		t.Errorf("a request under a foreign name, with no password, got %s", response.Status)
	}
	b := dialBroker(t, kafka, kgo.SASL(plain.Auth{User: "admin", Pass: password}.AsMechanism()))
	b.createTopic("orders", 1)
	written := b.append("orders", "composed", 100)
	compose("up", "--wait", "--no-deps", "--force-recreate", "tierlog")
	b.expectLog("orders", written)
}

// buildEtcdImage makes an image that runs like etcd's own, from the testbed's static program.
func buildEtcdImage(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"etcd":       readText(t, testbed.Program(t, "etcd")),
		"Dockerfile": "FROM scratch\nCOPY etcd /usr/local/bin/\nCMD [\"/usr/local/bin/etcd\"]\n",
	} {
		mustSucceed(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	image := "tierlog-test-etcd:" + strings.ToLower(rand.Text())
	dockerCLI(t, "build", "--tag", image, dir)
	t.Cleanup(func() { dockerCLI(t, "rmi", "--force", image) })
	return image
}

func testComposeCluster(t *testing.T, image string) {
	password := rand.Text()
	variables := []string{"TIERLOG_PASSWORD=" + password, "IMAGE=" + image, "ETCD_IMAGE=" + buildEtcdImage(t)}
	var kafka [3]string
	for id := range kafka {
		kafka[id] = testbed.FreeAddr(t)
		_, kafkaPort, _ := net.SplitHostPort(kafka[id])
		_, httpPort, _ := net.SplitHostPort(testbed.FreeAddr(t))
		variables = append(variables, fmt.Sprintf("KAFKA_PORT_%d=%s", id, kafkaPort), fmt.Sprintf("HTTP_PORT_%d=%s", id, httpPort))
	}
	compose := composeProject(t, "compose-cluster.yaml", variables...)
	compose("up", "--wait")

	b := dialBroker(t, kafka[0], kgo.SASL(plain.Auth{User: "admin", Pass: password}.AsMechanism()))
	b.createTopic("orders", 3)
	awaitInSync := func(replicas int) {
		testbed.Eventually(t, func() error {
			topics, err := b.admin.ListTopics(patient(t), "orders")
			for _, p := range topics["orders"].Partitions {
				if len(p.ISR) != replicas || p.Leader < 0 {
					return fmt.Errorf("want %d replicas in sync: %+v", replicas, p)
				}
			}
			return cmp.Or(err, topics.Error())
		})
	}
	awaitInSync(3)
	before := b.append("orders", "three nodes", 100)
	compose("kill", "tierlog-1")
	awaitInSync(2)
	during := b.append("orders", "two nodes", 100)
	compose("up", "--wait", "--no-deps", "--force-recreate", "tierlog-1")
	awaitInSync(3)
	b.expectLog("orders", before, during)
}

// TestDeployIAMPolicies has MinIO enforce each policy on a session of its own.
func TestDeployIAMPolicies(t *testing.T) {
	t.Parallel()
	if os.Getenv("ITEST_STORE") == "seaweedfs" {
		t.Skip("it needs MinIO's sessions")
	}
	bucket := testbed.NewBucket(t)
	nodeUnder := func(policy, config string) *testbed.Node {
		names := strings.NewReplacer("example-bucket/app", bucket.Name+"/"+testbed.Prefix, "example-bucket", bucket.Name)
		session, err := credentials.NewSTSAssumeRole(bucket.Endpoint, credentials.STSAssumeRoleOptions{
			AccessKey: testbed.AccessKey, SecretKey: testbed.SecretKey, Policy: names.Replace(readText(t, deployPath("iam/"+policy))),
		})
		mustSucceed(t, err)
		keys, err := session.GetWithContext(nil)
		mustSucceed(t, err)
		node := testbed.NewNode(t, bucket.Config("aws"), config)
		node.Env = []string{"AWS_ACCESS_KEY_ID=" + keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + keys.SecretAccessKey, "AWS_SESSION_TOKEN=" + keys.SessionToken}
		return node
	}

	writer := nodeUnder("writer.json", eagerTiering)
	writer.Start()
	b := dialBroker(t, writer.Kafka)
	b.createTopic("orders", 1)
	written := b.append("orders", "allowed", 100)
	b.awaitEviction("orders")
	b.expectLog("orders", written)
	testbed.Eventually(t, func() error {
		metrics, err := writer.Get("/metrics")
		if strings.Contains(metrics, `tierlog_bucket_requests_total{operation="list_uploads"} 0`) {
			return errors.New("the node has not looked for abandoned uploads")
		}
		return err
	})
	writer.Stop()
	if strings.Contains(writer.Log(), "denied") {
		t.Error("a request of the writer was denied")
	}

	replica := nodeUnder("reader.json", "remote: {read_only: true}")
	replica.Start()
	dialBroker(t, replica.Kafka).expectLog("orders", written)

	refused := nodeUnder("reader.json", "{}")
	refused.Launch()
	if refused.Wait() == 0 {
		t.Error("a writer started under the reader's policy")
	}
	expectOutput(t, refused.Log(), "denied")
}
