package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/internal/settings"
)

const envPrefix = "TIERLOG_"

// notConfig matches the variables that Kubernetes and Docker links derive from
// a service's name, and those of the command line's client.
var notConfig = regexp.MustCompile(`_(PORT|SERVICE_HOST)($|_)|^TIERLOG_(ADDR|USER|PASSWORD|PASSWORD_FILE|TLS_CA|TLS_CERT|TLS_KEY)$`)

func variable(key string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

func (l *loader) readEnvironment() {
	keyOf := map[string]string{}
	for key := range l.lists {
		keyOf[variable(key)] = key
	}
	for key := range l.keys {
		keyOf[variable(key)] = key
	}
	for _, setting := range settings.Defaults().Describe(nil) {
		key := "topic_defaults." + setting.Name
		keyOf[variable(key)] = key
	}

	l.passwordVariables = append(l.passwordVariables, l.config.Cluster.EtcdPasswordEnv, l.env[variable("cluster.etcd_password_env")])

	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		key, value := keyOf[name], l.env[name]
		if key == "" {
			if strings.HasPrefix(name, envPrefix) && !notConfig.MatchString(name) && !slices.Contains(l.passwordVariables, name) {
				l.warn("%s sets nothing%s", name, settings.Suggest(name, slices.Sorted(maps.Keys(keyOf))))
			}
			continue
		}
		l.origins[key] = name
		switch setting, isSetting := strings.CutPrefix(key, "topic_defaults."); {
		case isSetting:
			l.config.TopicDefaults[setting] = value
		case l.lists[key] != nil:
			*l.lists[key] = splitList(value)
		default:
			l.set(key, value)
		}
	}
}

// splitList splits at commas. A blank text is an empty list.
func splitList(text string) []string {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	items := strings.Split(text, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}
