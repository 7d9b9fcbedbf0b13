package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/client"
	"github.com/tierlog/tierlog/internal/config"
)

// completionTimeout keeps the shell responsive when the server is not.
const completionTimeout = 2 * time.Second

type serverFlags struct {
	addr, user, passwordFile string
	ca, cert, key            string
}

// talksToServer gives a command and its children the flags that locate a server, and --json.
func (a *app) talksToServer(cmd *cobra.Command) *cobra.Command {
	flags, s := cmd.PersistentFlags(), &a.server
	flags.StringVar(&s.addr, "addr", cmp.Or(a.getenv("TIERLOG_ADDR"), a.localAddress()), "the server's HTTP address or URL ($TIERLOG_ADDR)")
	flags.StringVar(&s.user, "user", a.getenv("TIERLOG_USER"), "user to log in as ($TIERLOG_USER)")
	flags.StringVar(&s.passwordFile, "password-file", a.getenv("TIERLOG_PASSWORD_FILE"), "file with the user's password, or else set $TIERLOG_PASSWORD")
	flags.StringVar(&s.ca, "tls-ca", a.getenv("TIERLOG_TLS_CA"), "PEM file of the authority to trust ($TIERLOG_TLS_CA)")
	flags.StringVar(&s.cert, "tls-cert", a.getenv("TIERLOG_TLS_CERT"), "PEM file of a client certificate ($TIERLOG_TLS_CERT)")
	flags.StringVar(&s.key, "tls-key", a.getenv("TIERLOG_TLS_KEY"), "PEM file of its key ($TIERLOG_TLS_KEY)")
	return a.printsJSON(cmd)
}

// localAddress is where a server with this environment listens, so that a
// command run in its container finds it.
func (a *app) localAddress() string {
	address := cmp.Or(a.getenv("TIERLOG_LISTEN_HTTP"), config.Defaults().Listen.HTTP)
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}

func (a *app) connect() (*client.Client, error) {
	o := client.Options{Address: a.server.addr, User: a.server.user, Password: auth.NewSecret(a.getenv("TIERLOG_PASSWORD"))}
	var err error
	if a.server.passwordFile != "" {
		if o.Password, err = auth.SecretFromFile(a.server.passwordFile); err != nil {
			return nil, err
		}
	}
	if o.TLS, err = a.server.tlsConfig(); err != nil {
		return nil, err
	}
	return client.New(o)
}

func (s serverFlags) tlsConfig() (*tls.Config, error) {
	if s.ca+s.cert+s.key == "" {
		return nil, nil
	}
	config := new(tls.Config)
	if s.ca != "" {
		pem, err := os.ReadFile(s.ca)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", s.ca)
		}
	}
	if s.cert+s.key != "" {
		cert, err := tls.LoadX509KeyPair(s.cert, s.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}

// withClient makes a command's body from a function that needs a server.
func (a *app) withClient(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect()
		if err != nil {
			return usageError{err}
		}
		defer c.Close()
		if err = run(cmd.Context(), c, args); errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%w\nStart one with \"tierlog serve\", or give its HTTP address with --addr", err)
		}
		return err
	}
}

// completeFirst completes a command's first argument with names from the server.
func (a *app) completeFirst(list func(context.Context, *client.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		c, err := a.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		defer c.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		return list(ctx, c), cobra.ShellCompDirectiveNoFileComp
	}
}

func topicNames(ctx context.Context, c *client.Client) (names []string) {
	list, _ := c.Topics(ctx) // without a server there is nothing to offer
	for _, topic := range list.Topics {
		names = append(names, topic.Name)
	}
	return names
}

func groupNames(ctx context.Context, c *client.Client) (names []string) {
	list, _ := c.Groups(ctx) // without a server there is nothing to offer
	for _, group := range list.Groups {
		if printable(group.Name) == group.Name {
			names = append(names, group.Name)
		}
	}
	return names
}
