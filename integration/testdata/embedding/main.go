// Embedding is a program of another module. It joins the network of the peer whose
// data directory it is given, and writes and reads through both of them.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"example.com/kith"
	"example.com/kith/api/client"
)

func main() {
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(othersDir, ownDir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	other := client.New(othersDir)
	defer other.Close()
	token, err := other.Invite(ctx, client.Invitation{})
	if err != nil {
		return err
	}
	node, err := kith.Start(ctx, kith.Config{Name: "embedded", DataDir: ownDir, Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Token: token})
	if err != nil {
		return err
	}
	defer node.Close()
	question, err := node.Client().Get(ctx, "question")
	if err != nil {
		return err
	}
	_, err = node.Client().Put(ctx, "answer", fmt.Appendf(nil, "yes, %s", question.Value))
	return err
}
