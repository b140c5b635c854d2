package connectors

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"

	"example.com/kith/internal/child"
	"example.com/kith/internal/plaintext"
)

const maxAnswerBytes, maxCommandMemory = 16 << 20, 1 << 30

// execute runs the configured command, or else program, with more arguments.
func (c *connector) execute(ctx context.Context, program string, args ...string) ([]byte, error) {
	command := c.Command
	if len(command) == 0 {
		command = []string{program}
	}
	spec := child.Spec{Command: slices.Concat(command, args), MaxOutput: maxAnswerBytes, MaxMemory: maxCommandMemory}
	if token, set := os.LookupEnv(child.SlurmToken); set && c.Kind == "slurm" {
		spec.Env = []string{child.SlurmToken + "=" + token}
	}
	output, err := child.Output(ctx, spec)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", command[0], err)
	}
	return plaintext.Bytes(output), nil
}

// get follows no redirect and uses no proxy, so the token goes to one place only.
func (c *connector) get(ctx context.Context, address, accept string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	req.Header.Set("Accept", accept)
	if c.TokenFile != "" {
		token, err := readText(c.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("token_file: %w", err)
		}
		req.Header.Set("Authorization", "Bearer "+string(token))
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{}}
	if c.CAFile != "" {
		certificates, err := readText(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("ca_file: %s holds no certificate in PEM form", c.CAFile)
		}
	}
	client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	res, err := client.Do(req)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d %s", req.URL.Host, res.StatusCode, http.StatusText(res.StatusCode))
	}
	body, err := io.ReadAll(io.LimitReader(res.Body, maxAnswerBytes+1))
	if len(body) > maxAnswerBytes {
		return nil, fmt.Errorf("%s answered with more than the limit of 16 MiB", req.URL.Host)
	}
	return plaintext.Bytes(body), err
}

// Secrets returns the credentials that the connector would use now.
func (c Config) Secrets() (secrets []string) {
	if token, err := readText(c.TokenFile); err == nil {
		secrets = append(secrets, string(token))
	}
	if u, err := url.Parse(c.URL); err == nil && (u.User != nil || u.RawQuery != "") {
		password, _ := u.User.Password()
		secrets = append(secrets, c.URL, password)
	}
	return secrets
}

// withoutURL keeps out of the log a secret that the URL may hold.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// readText reads a token or certificates.
func readText(path string) ([]byte, error) {
	const maxBytes = 4 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of 4 MiB", path)
	}
	return bytes.TrimSpace(plaintext.Bytes(text)), err
}
