package itest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func deployPath(name string) string { return filepath.Join(testbed.Root(), "deploy", name) }

// extraTool returns a command of one of the programs that .ci/install-extras provides.
func extraTool(t *testing.T, name string, args ...string) *exec.Cmd {
	return exec.Command(testbed.Installed(t, "extras/bin/"+name), args...)
}

// checkDeployedConfig runs "tierlog config check", and returns the configuration.
func checkDeployedConfig(t *testing.T, text string, env ...string) config.Config {
	t.Helper()
	file := writeTemp(t, text)
	check := testbed.Command(t, "config", "check", "--config", file)
	check.Env = append(check.Env, env...)
	testbed.Run(t, check)
	c, err := config.Load(file, env)
	mustSucceed(t, err)
	return c
}

func TestDeploySidecar(t *testing.T) {
	text := readText(t, deployPath("kubernetes/sidecar.yaml"))
	objects := loadKubeObjects(t, text)
	c := checkDeployedConfig(t, objects["ConfigMap"].Data["config.yaml"])
	deployment := objects["Deployment"].Spec
	pod := deployment.Template.Spec
	checkKubePod(t, pod, pod.InitContainers[0], c)

	if got := pod.InitContainers[0].RestartPolicy; got != "Always" {
		t.Errorf("a restartPolicy of %q makes no sidecar", got)
	}
	if pods := deployment.Replicas + deployment.Strategy.RollingUpdate.MaxSurge; c.Remote.Slots < pods {
		t.Errorf("%d slots for %d pods", c.Remote.Slots, pods)
	}
	if got := c.TopicDefaults["durability"]; got != "bucket" {
		t.Errorf("durability %q does not outlast an emptyDir", got)
	}
	expectBelowQuantity(t, "limits.disk", c.Limits.Disk, pod.Volumes[len(pod.Volumes)-1].EmptyDir.SizeLimit)

	for mistake, edit := range map[string][2]string{
		"sizeLimits is not a field": {"{sizeLimit:", "{sizeLimits:"},
		"replicas is not of type":   {"replicas: 2", `replicas: "2"`},
		"lacks port":                {"/healthz, port: 8093", "/healthz"},
	} {
		if _, err := parseKubeObjects(t, strings.Replace(text, edit[0], edit[1], 1)); !strings.Contains(fmt.Sprint(err), mistake) {
			t.Errorf("the validator should say %q, but says: %v", mistake, err)
		}
	}
}

func TestDeployComposeNeedsAPassword(t *testing.T) {
	render := func(password string) (string, error) {
		cmd := extraTool(t, "docker-compose", "--file", deployPath("compose.yaml"), "config")
		cmd.Env = append(os.Environ(), "TIERLOG_PASSWORD="+password)
		return testbed.Try(cmd)
	}
	_, err := render("")
	expectOutput(t, fmt.Sprint(err), "TIERLOG_PASSWORD")

	text, err := render("not-a-default")
	mustSucceed(t, err)
	var project struct {
		Services map[string]struct{ Environment map[string]string }
		Configs  map[string]struct{ Content string }
	}
	mustSucceed(t, yaml.Unmarshal([]byte(text), &project))
	var env []string
	for name, value := range project.Services["tierlog"].Environment {
		env = append(env, name+"="+value)
	}
	if c := checkDeployedConfig(t, project.Configs["users"].Content, env...); len(c.Users) != 1 || c.Listen.AllowUnauthenticated {
		t.Errorf("the published ports are open to anyone: %+v", c)
	}
}

func TestDeployChart(t *testing.T) {
	chart := deployPath("helm/tierlog")
	identity := authtest.NewAuthority(t).Issue(t, "tierlog")
	secrets := strings.NewReplacer("/etc/tierlog-tls/tls.crt", identity.CertFile, "/etc/tierlog-tls/tls.key", identity.KeyFile)
	render := func(t *testing.T, values string) (config.Config, kubePod) {
		file := writeTemp(t, values)
		testbed.Run(t, extraTool(t, "helm", "lint", "--strict", chart, "--values", file))
		objects := loadKubeObjects(t, testbed.Run(t, extraTool(t, "helm", "template", "logs", chart, "--namespace", "shop", "--values", file)))
		set := objects["StatefulSet"].Spec
		pod := set.Template.Spec
		var env []string
		for _, variable := range pod.Containers[0].Env {
			env = append(env, variable.Name+"=from-a-secret")
		}
		c := checkDeployedConfig(t, secrets.Replace(objects["ConfigMap"].Data["config.yaml"]), env...)
		checkKubePod(t, pod, pod.Containers[0], c)
		expectBelowQuantity(t, "limits.disk", c.Limits.Disk, set.VolumeClaimTemplates[0].Spec.Resources.Requests["storage"])
		return c, pod
	}

	t.Run("least", func(t *testing.T) {
		c, _ := render(t, "config: {remote: {url: s3://b/p}, listen: {allow_unauthenticated: true}}")
		if c.Listen.Advertise != "logs-tierlog.shop.svc:9092" {
			t.Errorf("clients are sent to %s", c.Listen.Advertise)
		}
	})
	t.Run("most", func(t *testing.T) {
		c, _ := render(t, `
adminSecret: admin
tlsSecret: certificate
envSecrets: [aws]
imagePullSecrets: [{name: registry}]
stopTimeoutSeconds: 120
volume: {sizeGi: 1, storageClass: fast}
serviceAccountAnnotations: {role: logs}
nodeSelector: {disk: ssd}
tolerations: [{operator: Exists}]
config:
  remote: {url: s3://b/p}
  listen: {advertise: "logs.example.com:9092"}
  topics: {orders: {retention.ms: 31536000000}}`)
		if len(c.Users) != 1 || c.TLS.Cert == "" || len(c.Warnings) > 0 || c.StopTimeout != 2*time.Minute ||
			c.Listen.Advertise != "logs.example.com:9092" || c.Topics["orders"]["retention.ms"] != "31536000000" {
			t.Errorf("the values did not all arrive: %+v", c)
		}
	})
	t.Run("warning", func(t *testing.T) {
		for value, want := range map[string]bool{"config.listen.allow_unauthenticated=true": true, "adminSecret=admin": false} {
			notes := testbed.Run(t, extraTool(t, "helm", "install", "logs", chart, "--dry-run=client", "--set", "config.remote.url=s3://b/p,"+value))
			if strings.Contains(notes, "DNS rebinding") != want {
				t.Errorf("with %s the notes are:\n%s", value, notes)
			}
		}
	})
	t.Run("refused", func(t *testing.T) {
		for values, mistake := range map[string]string{
			"adminSecret=admin":                               "set config.remote.url",
			"config.remote.url=s3://b/p":                      "set adminSecret",
			"replicas=3":                                      "replicas",
			"config.cluster.etcd={e}":                         "set cluster.etcd",
			"cluster.etcd={e},config.listen.advertise=h:9092": "set cluster.advertise",
			"cluster.etcd={e},cluster.advertise=h:9092":       "POD_NAME",
		} {
			_, err := testbed.Try(extraTool(t, "helm", "template", "logs", chart, "--set", values))
			expectOutput(t, fmt.Sprint(err), `(?s)^Error: .*`+mistake)
		}
	})
}

func TestDeploySystemdUnit(t *testing.T) {
	c := checkDeployedConfig(t, readText(t, deployPath("systemd/config.yaml")))
	unit := readText(t, deployPath("systemd/tierlog.service"))
	timeout, err := time.ParseDuration(regexp.MustCompile(`TimeoutStopSec=(\d+)`).FindStringSubmatch(unit)[1] + "s")
	if err != nil || timeout <= c.StopTimeout {
		t.Errorf("systemd kills after %v, and a stop may take %v: %v", timeout, c.StopTimeout, err)
	}

	file := filepath.Join(t.TempDir(), "tierlog.service")
	mustSucceed(t, os.WriteFile(file, []byte(strings.Replace(unit, "/usr/local/bin/tierlog", testbed.Binary(t), 1)), 0o644))
	// A line that systemd ignores is only a warning, which begins with the file's name.
	out, err := exec.Command(testbed.Program(t, "systemd-analyze"), "verify", file).CombinedOutput()
	if err != nil || strings.Contains(string(out), "tierlog.service") {
		t.Errorf("systemd-analyze verify: %v\n%s", err, out)
	}
}

func TestDeployMonitoring(t *testing.T) {
	testbed.Run(t, extraTool(t, "promtool", "check", "rules", deployPath("monitoring/alerts.yaml")))
	testbed.Run(t, extraTool(t, "promtool", "test", "rules", deployPath("monitoring/alerts_test.yaml")))

	// promtool parses the dashboard's queries once they are dressed as rules.
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	mustSucceed(t, json.Unmarshal([]byte(readText(t, deployPath("monitoring/dashboard.json"))), &dashboard))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	expectOutput(t, testbed.Run(t, extraTool(t, "promtool", "check", "rules", writeTemp(t, rules))), `SUCCESS: [1-9]\d* rules`)
}
