package kith_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"example.com/kith"
	"example.com/kith/api/client"
)

type callerKey struct{}

// One node serves HTTP with no port of its own, and another fetches a page by name.
func ExampleNode_Listen() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "kith-example-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	start := func(name, token string) *kith.Node {
		node, err := kith.Start(ctx, kith.Config{Name: name, DataDir: filepath.Join(dir, name), Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Token: token})
		if err != nil {
			log.Fatal(err)
		}
		return node
	}
	if _, err := kith.Init(filepath.Join(dir, "ada")); err != nil {
		log.Fatal(err)
	}
	ada := start("ada", "")
	defer ada.Close()
	token, err := ada.Client().Invite(ctx, client.Invitation{})
	if err != nil {
		log.Fatal(err)
	}
	ben := start("ben", token)
	defer ben.Close()

	listener, err := ada.Listen(ctx, "wiki", kith.ListenOptions{})
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, callerKey{}, conn.RemoteAddr())
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			caller := r.Context().Value(callerKey{}).(kith.Addr)
			fmt.Fprintf(w, "hello, %s %s", caller.Role, caller.Name)
		}),
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	browser := &http.Client{Transport: &http.Transport{DialContext: ben.Dial}}
	res, err := browser.Get("http://wiki.kith/")
	if err != nil {
		log.Fatal(err)
	}
	defer res.Body.Close()
	page, err := io.ReadAll(res.Body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(page))
	// Output: hello, member ben
}
