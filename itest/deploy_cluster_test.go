package itest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestDeployComposeCluster(t *testing.T) {
	cmd := extraTool(t, "docker-compose", "--file", deployPath("compose-cluster.yaml"), "config")
	cmd.Env = append(os.Environ(), "TIERLOG_PASSWORD=not-a-default")
	var project struct {
		Services map[string]struct {
			Environment map[string]string
			Ports       []struct {
				Host      string `yaml:"host_ip"`
				Published string
				Target    int
			}
		}
		Configs map[string]struct{ Content string }
	}
	mustSucceed(t, yaml.Unmarshal([]byte(testbed.Run(t, cmd)), &project))
	for id := range int32(3) {
		name := fmt.Sprint("tierlog-", id)
		var env, published []string
		for variable, value := range project.Services[name].Environment {
			env = append(env, variable+"="+value)
		}
		c := checkDeployedConfig(t, project.Configs["shared"].Content, env...)
		if c.Cluster.NodeID != id || c.Cluster.Advertise != name+":9093" || len(c.Users) != 1 {
			t.Errorf("%s: %+v", name, c)
		}
		for _, port := range project.Services[name].Ports {
			published = append(published, fmt.Sprintf("%s:%s to %d", port.Host, port.Published, port.Target))
		}
		if want := []string{c.Listen.Advertise + " to 9092", fmt.Sprintf("127.0.0.1:8%d92 to 8092", id)}; !slices.Equal(published, want) {
			t.Errorf("%s publishes %q, want %q", name, published, want)
		}
	}
	if ports := project.Services["etcd"].Ports; len(ports) > 0 {
		t.Errorf("etcd, which has no password, is published: %+v", ports)
	}
}

// podConfig does what the kubelet does for one pod of a rendered chart, and returns its
// configuration. A Secret's variables hold its name and key, and its files are those of secrets.
func podConfig(t *testing.T, objects map[string]kubeObject, ordinal int, secrets map[string]map[string]string) config.Config {
	pod := objects["StatefulSet"].Spec.Template.Spec
	fields := map[string]string{
		"metadata.name": fmt.Sprint(objects["StatefulSet"].Metadata.Name, "-", ordinal),
		"metadata.labels['apps.kubernetes.io/pod-index']": fmt.Sprint(ordinal),
		"metadata.labels['topology.kubernetes.io/zone']":  "north",
	}
	var env, earlier []string
	for _, variable := range pod.Containers[0].Env {
		value := strings.NewReplacer(earlier...).Replace(variable.Value) + fields[variable.From.Field.Path]
		if secret := variable.From.Secret; secret.Name != "" {
			value = secret.Name + "/" + secret.Key
		}
		env, earlier = append(env, variable.Name+"="+value), append(earlier, "$("+variable.Name+")", value)
	}
	text := objects["ConfigMap"].Data["config.yaml"]
	for _, mount := range pod.Containers[0].Mounts {
		for _, volume := range pod.Volumes {
			for key, file := range secrets[volume.Secret.Name] {
				if volume.Name == mount.Name {
					text = strings.ReplaceAll(text, filepath.Join(mount.Path, key), file)
				}
			}
		}
	}
	c := checkDeployedConfig(t, text, env...)
	checkKubePod(t, pod, pod.Containers[0], c)
	return c
}

func TestDeployClusterChart(t *testing.T) {
	render := func(t *testing.T, values string) map[string]kubeObject {
		chart, file := deployPath("helm/tierlog"), writeTemp(t, "adminSecret: admin\nconfig: {remote: {url: s3://b/p}}\n"+values)
		testbed.Run(t, extraTool(t, "helm", "lint", "--strict", chart, "--values", file))
		return loadKubeObjects(t, testbed.Run(t, extraTool(t, "helm", "template", "logs", chart, "--namespace", "shop", "--values", file)))
	}

	t.Run("least", func(t *testing.T) {
		objects := render(t, "cluster: {etcd: [etcd.shop.svc]}")
		set, names := objects["StatefulSet"].Spec, objects["headless Service"]
		if set.Replicas != 3 || set.ServiceName != names.Metadata.Name || !names.Spec.PublishUnready {
			t.Errorf("%d pods are named by %q, and the service is %+v", set.Replicas, set.ServiceName, names)
		}
		if len(set.Template.Spec.Affinity.Anti.Required) != 1 || objects["PodDisruptionBudget"].Spec.MaxUnavailable != 1 {
			t.Error("two nodes can go down together")
		}
		for ordinal := range set.Replicas {
			c := podConfig(t, objects, ordinal, nil)
			host := fmt.Sprintf("logs-tierlog-%d.%s.shop.svc", ordinal, set.ServiceName)
			if int(c.Cluster.NodeID) != ordinal || c.Cluster.Advertise != host+":9093" || c.Listen.Advertise != host+":9092" ||
				c.Cluster.Prefix != "shop.logs-tierlog" || c.Cluster.Rack != "north" {
				t.Errorf("pod %d: %+v", ordinal, c)
			}
		}
	})
	t.Run("most", func(t *testing.T) {
		ca := authtest.NewAuthority(t)
		secrets := map[string]map[string]string{"authority": {"ca.crt": ca.CertFile}}
		for _, name := range []string{"front", "peers", "client"} {
			identity := ca.Issue(t, name)
			secrets[name] = map[string]string{"tls.crt": identity.CertFile, "tls.key": identity.KeyFile}
		}
		secrets["peers"]["ca.crt"] = ca.CertFile
		objects := render(t, `
tlsSecret: front
cluster:
  etcd: ["https://a:2379", "https://b:2379"]
  nodes: 5
  spreadBy: topology.kubernetes.io/zone
  advertise: "logs-$(TIERLOG_CLUSTER_NODE_ID).example.com:9092"
  tlsSecret: peers
  etcdSecret: login
  etcdCASecret: authority
  etcdTLSSecret: client`)
		c, set := podConfig(t, objects, 4, secrets), objects["StatefulSet"].Spec
		if n := c.Cluster; len(c.Warnings) > 0 || len(n.Etcd) != 2 || c.Listen.Advertise != "logs-4.example.com:9092" ||
			n.TLS.Cert != secrets["peers"]["tls.crt"] || n.EtcdTLS.Cert != secrets["client"]["tls.crt"] || n.EtcdTLS.CA != ca.CertFile ||
			n.EtcdUser != "login/username" || n.EtcdPassword.Reveal() != "login/password" ||
			set.Replicas != 5 || set.Template.Spec.Affinity.Anti.Required[0].TopologyKey != "topology.kubernetes.io/zone" {
			t.Errorf("the values did not all arrive: %+v", c)
		}
	})
}
