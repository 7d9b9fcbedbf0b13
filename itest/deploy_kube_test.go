package itest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// checkKubePod holds a pod to the configuration that runs in it.
func checkKubePod(t *testing.T, pod kubePod, tierlog kubeContainer, c config.Config) {
	t.Helper()
	if grace := time.Duration(pod.GraceSeconds) * time.Second; grace <= c.StopTimeout {
		t.Errorf("the pod is killed after %v, and a stop may take %v", grace, c.StopTimeout)
	}
	for path, probe := range map[string]kubeProbe{"/healthz": tierlog.Liveness, "/readyz": tierlog.Readiness} {
		if probe.Get.Path != path || c.Listen.Probes != fmt.Sprint("0.0.0.0:", probe.Get.Port) {
			t.Errorf("the probe %+v misses %s%s", probe, c.Listen.Probes, path)
		}
	}
	expectBelowQuantity(t, "limits.memory", c.Limits.Memory, tierlog.Resources.Limits["memory"])
}

func expectBelowQuantity(t *testing.T, what string, limit int64, quantity string) {
	t.Helper()
	room, err := settings.ParseSize(quantity + "B")
	if err != nil || limit <= 0 || limit >= room {
		t.Errorf("%s is %d, which is not below %s: %v", what, limit, quantity, err)
	}
}

// A kubeObject has the fields that the tests look at, of any kind of object.
type kubeObject struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name string }
	Data       map[string]string
	Spec       struct {
		Replicas       int
		ServiceName    string `yaml:"serviceName"`
		ClusterIP      string `yaml:"clusterIP"`
		PublishUnready bool   `yaml:"publishNotReadyAddresses"`
		MaxUnavailable int    `yaml:"maxUnavailable"`
		Strategy       struct {
			RollingUpdate struct {
				MaxSurge int `yaml:"maxSurge"`
			} `yaml:"rollingUpdate"`
		}
		Template             struct{ Spec kubePod }
		VolumeClaimTemplates []struct {
			Spec struct{ Resources kubeResources }
		} `yaml:"volumeClaimTemplates"`
	}
}

type kubePod struct {
	GraceSeconds   int             `yaml:"terminationGracePeriodSeconds"`
	InitContainers []kubeContainer `yaml:"initContainers"`
	Containers     []kubeContainer
	Affinity       struct {
		Anti struct {
			Required []struct {
				TopologyKey string `yaml:"topologyKey"`
			} `yaml:"requiredDuringSchedulingIgnoredDuringExecution"`
		} `yaml:"podAntiAffinity"`
	}
	Volumes []struct {
		Name   string
		Secret struct {
			Name string `yaml:"secretName"`
		}
		EmptyDir struct {
			SizeLimit string `yaml:"sizeLimit"`
		} `yaml:"emptyDir"`
	}
}

type kubeContainer struct {
	RestartPolicy string    `yaml:"restartPolicy"`
	Liveness      kubeProbe `yaml:"livenessProbe"`
	Readiness     kubeProbe `yaml:"readinessProbe"`
	Env           []struct {
		Name, Value string
		From        struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
			Secret struct{ Name, Key string } `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Resources kubeResources
}

type kubeProbe struct {
	Get struct {
		Path string
		Port int
	} `yaml:"httpGet"`
}

type kubeResources struct{ Requests, Limits map[string]string }

func loadKubeObjects(t *testing.T, text string) map[string]kubeObject {
	t.Helper()
	objects, err := parseKubeObjects(t, text)
	mustSucceed(t, err)
	return objects
}

// parseKubeObjects validates each document, and returns them by kind.
func parseKubeObjects(t *testing.T, text string) (map[string]kubeObject, error) {
	schema := loadKubeSchema(t)
	versions := map[string]string{
		"ConfigMap": "v1", "Service": "v1", "ServiceAccount": "v1", "Deployment": "apps/v1", "StatefulSet": "apps/v1",
		"PodDisruptionBudget": "policy/v1",
	}
	objects := map[string]kubeObject{}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		var object kubeObject
		err := document.Decode(&object)
		if object.APIVersion != versions[object.Kind] {
			return nil, fmt.Errorf("%s is not a kind of %s", object.Kind, object.APIVersion)
		}
		if err := errors.Join(err, schema.check(object.Kind, document.Content[0], "V1"+object.Kind)); err != nil {
			return nil, err
		}
		if object.Spec.ClusterIP == "None" {
			object.Kind = "headless Service"
		}
		objects[object.Kind] = object
	}
}

// A kubeSchema names the source files of the models in Kubernetes' Python client, which are
// generated from the API's own schema. It gives fields, their types and which are required.
type kubeSchema struct {
	t     *testing.T
	files map[string]string
}

func loadKubeSchema(t *testing.T) kubeSchema {
	dir := testbed.Installed(t, "extras/kubernetes/client/models")
	s := kubeSchema{t, map[string]string{}}
	for _, m := range regexp.MustCompile(`models\.(\w+) import (\w+)`).FindAllStringSubmatch(readText(t, dir+"/__init__.py"), -1) {
		s.files[m[2]] = filepath.Join(dir, m[1]+".py")
	}
	return s
}

var (
	// A model lists each attribute twice: with its type, and then with its name in JSON.
	kubeAttribute = regexp.MustCompile(`(?m)^ +'(\w+)': '(.+)',?$`)
	kubeRequired  = regexp.MustCompile("Invalid value for `(\\w+)`, must not be `None`")
	kubeCompound  = regexp.MustCompile(`^list\[(.+)\]$|^dict\(str, (.+)\)$`)
	kubeScalars   = map[string][]string{"str": {"!!str"}, "int": {"!!int"}, "bool": {"!!bool"}, "object": {"!!int", "!!str"}}
)

func (s kubeSchema) check(path string, node *yaml.Node, kind string) (err error) {
	switch of := kubeCompound.FindStringSubmatch(kind); {
	case of != nil && of[1] != "" && node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			err = errors.Join(err, s.check(fmt.Sprintf("%s[%d]", path, i), item, of[1]))
		}
	case of != nil && of[2] != "" && node.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			err = errors.Join(err, s.check(path+"."+pair[0].Value, pair[1], of[2]))
		}
	case s.files[kind] != "" && node.Kind == yaml.MappingNode:
		return s.checkFields(path, node, readText(s.t, s.files[kind]))
	case !slices.Contains(kubeScalars[kind], node.ShortTag()):
		return fmt.Errorf("%s is not of type %s", path, kind)
	}
	return err
}

func (s kubeSchema) checkFields(path string, node *yaml.Node, model string) (err error) {
	kinds, names, missing := map[string]string{}, map[string]string{}, map[string]bool{}
	attributes := kubeAttribute.FindAllStringSubmatch(model, -1)
	for i, named := range attributes[len(attributes)/2:] {
		names[named[1]], kinds[named[2]] = named[2], attributes[i][2]
	}
	for _, m := range kubeRequired.FindAllStringSubmatch(model, -1) {
		missing[names[m[1]]] = true
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name := pair[0].Value
		if delete(missing, name); kinds[name] == "" {
			return fmt.Errorf("%s.%s is not a field", path, name)
		}
		err = errors.Join(err, s.check(path+"."+name, pair[1], kinds[name]))
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s lacks %s", path, strings.Join(slices.Sorted(maps.Keys(missing)), ", "))
	}
	return err
}
