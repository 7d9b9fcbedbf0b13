package buckettest

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/remote"
)

func credentialSources(t *testing.T, driver Driver) {
	expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	file := func(t *testing.T, content string) string {
		name := filepath.Join(t.TempDir(), "file")
		check(t, os.WriteFile(name, []byte(content), 0o600))
		return name
	}
	// The store answers only requests that are signed with the key "found".
	read := func(t *testing.T) error {
		t.Setenv("AWS_REGION", "eu-north-1")
		config := mock(t, func(w http.ResponseWriter, r *http.Request) {
			signature := r.Header.Get("Authorization")
			if !strings.Contains(signature, "Credential=found/") || !strings.Contains(signature, "/eu-north-1/") {
				t.Errorf("a request was signed %q", signature)
			}
			serveObject(w, r)
		})
		config.AccessKey, config.SecretKey = "", ""
		_, _, err := client(driver.open(t, config)).Read(t.Context(), "key")
		return err
	}

	t.Run("Variables", func(t *testing.T) {
		t.Setenv("AWS_ACCESS_KEY_ID", "found")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
		check(t, read(t))
	})
	t.Run("Profile", func(t *testing.T) {
		t.Setenv("AWS_PROFILE", "logs")
		t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file(t, "[logs]\r\naws_access_key_id = found\r\naws_secret_access_key = secret\r\n"))
		check(t, read(t))
	})
	t.Run("Container", func(t *testing.T) {
		agent := mock(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"AccessKeyId":"found","SecretAccessKey":"secret","Token":"token","Expiration":%q}`, expiry)
		})
		t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.Endpoint)
		check(t, read(t))
	})
	t.Run("RenewedWhenTheStoreSaysExpired", func(t *testing.T) {
		var issued atomic.Int32
		agent := mock(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"AccessKeyId":"key%d","SecretAccessKey":"secret","Token":"token","Expiration":%q}`, issued.Add(1), expiry)
		})
		t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.Endpoint)
		config := mock(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.Header.Get("Authorization"), "Credential=key1/") {
				refuse(w, 400, "ExpiredToken")
				return
			}
			serveObject(w, r)
		})
		config.AccessKey, config.SecretKey = "", ""
		c := client(driver.open(t, config))
		_, _, err := c.Read(t.Context(), "key")
		wantError(t, err, remote.ErrDenied)
		_, _, err = c.Read(t.Context(), "key")
		check(t, err)
	})
	t.Run("WebIdentity", func(t *testing.T) {
		sts := mock(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
				<AssumeRoleWithWebIdentityResult><Credentials>
				<AccessKeyId>found</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>
				<SessionToken>token</SessionToken><Expiration>%s</Expiration>
				</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, expiry)
		})
		t.Setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false")
		t.Setenv("AWS_ENDPOINT_URL_STS", sts.Endpoint)
		t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/logs")
		t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", file(t, "token"))
		check(t, read(t))
	})
	t.Run("None", func(t *testing.T) {
		metadata := mock(t, func(http.ResponseWriter, *http.Request) { t.Error("the disabled metadata service was asked") })
		t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.Endpoint)
		wantError(t, read(t), remote.ErrDenied, "no AWS credentials")
	})
}
