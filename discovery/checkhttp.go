package discovery

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"example.com/kith/api"
	"example.com/kith/internal/plaintext"
)

// maxCheckFile bounds a file of headers or of authorities.
const maxCheckFile = 1 << 20

// onService reports whether the check is for a path on the service's own address.
func (c Check) onService() bool { return strings.HasPrefix(c.HTTP, "/") }

// validateHTTP quotes neither the URL nor a header's value, which may be secret.
func (c Check) validateHTTP() error {
	u, err := url.ParseRequestURI(c.HTTP)
	switch {
	case len(c.HTTP) > api.MaxNameBytes:
		return api.Errorf(api.ErrInvalid, "the check's path or URL exceeds the limit of 1 KiB")
	case err != nil || !utf8.ValidString(c.HTTP) || !c.onService() && (u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == ""):
		return api.Errorf(api.ErrInvalid, "the HTTP check needs a path on the service, such as /health, or a URL, such as https://nas.lan/health")
	case c.CAFile != "" && u.Scheme != "https":
		return api.Errorf(api.ErrInvalid, "the check has a CA but does not use HTTPS; give it a URL that begins with https://")
	case slices.ContainsFunc(c.Status, func(status int) bool { return status < 200 || status > 599 }) || len(c.Status) > 400:
		return api.Errorf(api.ErrInvalid, "the check expects a status that does not exist; give 200 to 599")
	}
	size := 0
	for name, value := range c.Headers {
		if size += len(name) + len(value); size > api.MaxAttrsBytes {
			return api.Errorf(api.ErrInvalid, "the check's headers exceed the limit of 16 KiB")
		}
		if !isHeader(name, value) {
			return api.Errorf(api.ErrInvalid, "a header of the check has a character that HTTP does not allow there")
		}
	}
	return nil
}

func isHeader(name, value string) bool {
	return httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) && utf8.ValidString(value)
}

// checkHTTP follows no redirect and uses no proxy, so its headers go to one place only.
func (s Spec) checkHTTP(ctx context.Context) error {
	c := s.Check
	transport := &http.Transport{DisableKeepAlives: true}
	// A dial and its TLS handshake outlast the request, and with a frozen server would never end.
	defer transport.CloseIdleConnections()
	address := c.HTTP
	if c.onService() {
		host := cmp.Or(s.Address, "localhost:"+strconv.Itoa(s.Port))
		address = (&url.URL{Scheme: "http", Host: host}).String() + c.HTTP
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialFirst(ctx, new(net.Dialer), TCP, s.addresses())
		}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return api.Errorf(api.ErrInvalid, "the check's URL is malformed") // err would quote it
	}
	if req.Header, err = c.headers(); err != nil {
		return err
	}
	if password, ok := req.URL.User.Password(); ok {
		req.SetBasicAuth(req.URL.User.Username(), password)
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	transport.TLSClientConfig = &tls.Config{ServerName: (&url.URL{Host: req.Host}).Hostname()}
	if transport.TLSClientConfig.RootCAs, err = c.authorities(); err != nil {
		return err
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if slices.Contains(c.Status, res.StatusCode) || len(c.Status) == 0 && res.StatusCode >= http.StatusOK && res.StatusCode < http.StatusBadRequest {
		return nil
	}
	return fmt.Errorf("GET %s gave status %d", cmp.Or(req.URL.EscapedPath(), "/"), res.StatusCode)
}

func (c Check) headers() (http.Header, error) {
	headers := http.Header{}
	for name, value := range c.Headers {
		headers.Set(name, value)
	}
	if c.HeadersFile == "" {
		return headers, nil
	}
	text, err := readCheckFile(c.HeadersFile)
	if err != nil {
		return nil, fmt.Errorf("the check's headers: %w", err)
	}
	for i, line := range strings.Split(string(text), "\n") {
		name, value, found := strings.Cut(strings.TrimSpace(line), ":")
		if name == "" && !found {
			continue
		}
		if !found || !isHeader(name, value) {
			return nil, fmt.Errorf("%s, line %d: expected NAME: VALUE", c.HeadersFile, i+1)
		}
		headers.Set(name, strings.TrimSpace(value))
	}
	return headers, nil
}

// authorities returns nil for the system's.
func (c Check) authorities() (*x509.CertPool, error) {
	if c.CAFile == "" {
		return nil, nil
	}
	text, err := readCheckFile(c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("the check's CA: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("the check's CA: %s holds no certificate in PEM form", c.CAFile)
	}
	return pool, nil
}

// checkFiles refuses, as api.ErrInvalid, a check whose files cannot be used now.
func (c Check) checkFiles() error {
	_, badHeaders := c.headers()
	_, badCA := c.authorities()
	if err := cmp.Or(badHeaders, badCA); err != nil {
		return api.Errorf(api.ErrInvalid, "%v", err)
	}
	return nil
}

func readCheckFile(path string) ([]byte, error) {
	// Opening a named pipe could wait for ever.
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxCheckFile) {
		return nil, fmt.Errorf("%s is not a plain file of at most 1 MiB", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxCheckFile))
	return plaintext.Bytes(text), err
}
