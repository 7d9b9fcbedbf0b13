package config

import (
	"slices"
	"strings"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/settings"
)

func (l *loader) readUser(user entry) {
	if user.name == "" || strings.Contains(user.name, ":") {
		l.fail(user.key, "a user's name cannot be empty or hold a colon")
	}
	account := auth.Account{Name: user.name}
	for _, e := range l.entries(user.key, user.value, strings.ToLower) {
		switch e.name {
		case "password_file", "password_env":
			if account.Password.Reveal() != "" {
				l.fail(e.key, "give only one of password_file and password_env")
			}
			source, _ := l.scalar(e)
			account.Password = l.readPassword(e.key, source)
		case "password":
			l.fail(e.key, "passwords stay out of this file; use password_file or password_env")
		case "topics":
			account.Topics = l.readGrants(e, auth.Read, auth.Append, auth.Admin)
		case "groups":
			account.Groups = l.readGrants(e, auth.Read, auth.Admin)
		default:
			l.fail(e.key, "unknown key%s", settings.Suggest(e.name, []string{"password_file", "password_env", "topics", "groups"}))
		}
	}
	l.config.Users = append(l.config.Users, account)
}

// readPassword reads the file or the variable that a key names.
func (l *loader) readPassword(key, source string) auth.Secret {
	if strings.HasSuffix(key, "_file") {
		secret, err := auth.SecretFromFile(source)
		if err != nil {
			l.fail(key, "%v", err)
		}
		return secret
	}
	l.passwordVariables = append(l.passwordVariables, source)
	if l.env[source] == "" {
		// Not quoted: a password may have been put where its variable's name belongs.
		l.fail(key, "the variable that it names is unset or empty")
	}
	return auth.NewSecret(l.env[source])
}

func (l *loader) readGrants(of entry, rights ...auth.Right) auth.Grants {
	grants := auth.Grants{}
	for _, e := range l.entries(of.key, of.value, strings.ToLower) {
		i := slices.IndexFunc(rights, func(r auth.Right) bool { return r.String() == e.name })
		if i < 0 {
			l.fail(e.key, "unknown right; the rights on %s are %v", of.name, rights)
			continue
		}
		grants[rights[i]] = l.list(e)
		for _, pattern := range grants[rights[i]] {
			if pattern == "" || strings.Contains(strings.TrimSuffix(pattern, "*"), "*") {
				l.fail(e.key, "%q is neither a name nor a prefix followed by *", pattern)
			}
		}
	}
	return grants
}
