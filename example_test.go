package kith_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"example.com/kith"
	"example.com/kith/api/client"
)

// Two nodes in one process: one founds a network, and the other joins it.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "kith-example-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	loopback := []string{"/ip4/127.0.0.1/tcp/0"}

	if _, err := kith.Init(filepath.Join(dir, "ada")); err != nil {
		log.Fatal(err)
	}
	ada, err := kith.Start(ctx, kith.Config{Name: "ada", DataDir: filepath.Join(dir, "ada"), Listen: loopback})
	if err != nil {
		log.Fatal(err)
	}
	defer ada.Close()

	token, err := ada.Client().Invite(ctx, client.Invitation{})
	if err != nil {
		log.Fatal(err)
	}
	ben, err := kith.Start(ctx, kith.Config{Name: "ben", DataDir: filepath.Join(dir, "ben"), Listen: loopback, Token: token})
	if err != nil {
		log.Fatal(err)
	}
	defer ben.Close()

	if _, err := ada.Client().Put(ctx, "motd", []byte("hello from ada")); err != nil {
		log.Fatal(err)
	}
	motd, err := ben.Client().Get(ctx, "motd")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("ben reads: %s\n", motd.Value)
	// Output: ben reads: hello from ada
}
