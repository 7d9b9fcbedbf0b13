package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
)

// maxErrors bounds how many mistakes are reported at once.
const maxErrors = 20

// Load reads the file, unless its name is empty, and then the environment,
// which is in the form of os.Environ. It reports all the mistakes that it finds,
// one a line. It reads passwords and certificates, but creates nothing.
func Load(file string, environ []string) (Config, error) {
	l := newLoader(file, environ)
	if err := l.load(); err != nil {
		return Config{}, err
	}
	l.config.Limits.resolve(os.DirFS("/"))
	return l.config, nil
}

// LoadRemote describes a bucket that a command line names. The environment
// supplies the driver, and an endpoint or region that is left empty.
func LoadRemote(url, endpoint, region string, environ []string) (Remote, error) {
	l := newLoader("", environ)
	for _, given := range [][2]string{{"remote.url", url}, {"remote.endpoint", endpoint}, {"remote.region", region}, {"remote.driver", ""}} {
		key := given[0]
		if text := cmp.Or(given[1], l.env[variable(key)]); text != "" {
			l.set(key, text)
		}
	}
	return l.config.Remote, errors.Join(l.errs...)
}

type loader struct {
	config Config
	keys   map[string]setter
	lists  map[string]*[]string
	file   string
	env    map[string]string
	// origins says where each key was last set: "file:line" or a variable's name.
	origins map[string]string
	// passwordVariables are the ones that a password_env names.
	passwordVariables []string
	errs              []error
}

func newLoader(file string, environ []string) *loader {
	l := &loader{config: Defaults(), file: file, env: map[string]string{}, origins: map[string]string{}}
	l.keys, l.lists = l.config.keys(), l.config.lists()
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		l.env[name] = value
	}
	return l
}

func (l *loader) load() error {
	if l.file != "" {
		if err := l.readFile(); err != nil {
			return err
		}
	}
	l.readEnvironment()
	l.checkTopics()
	// A key that failed to parse would only cause more errors in the checks across keys.
	if len(l.errs) == 0 {
		l.checkDirectories()
		l.checkRemote()
		l.checkListeners()
		l.checkTLS()
		l.checkCluster()
	}
	return errors.Join(l.errs...)
}

// fail records a mistake in a key, at the place where the key was set.
func (l *loader) fail(key, format string, args ...any) {
	if len(l.errs) == maxErrors {
		return
	}
	where := key
	if origin := l.origins[key]; origin != "" {
		where = origin + ": " + key
	}
	l.errs = append(l.errs, fmt.Errorf("%s: %s", where, fmt.Sprintf(format, args...)))
}

func (l *loader) set(key, text string) {
	if err := l.keys[key](strings.TrimSpace(text)); err != nil {
		l.fail(key, "%v", err)
	}
}

func (l *loader) warn(format string, args ...any) {
	l.config.Warnings = append(l.config.Warnings, fmt.Sprintf(format, args...))
}
