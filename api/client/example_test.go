package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"example.com/kith"
	"example.com/kith/api"
	"example.com/kith/api/client"
)

func Example() {
	dataDir, stop := runPeer()
	defer stop()
	ctx := context.Background()

	peer := client.New(dataDir)
	defer peer.Close()
	if err := peer.AddResource(ctx, "printer", map[string]string{"floor": "2"}); err != nil {
		log.Fatal(err)
	}
	holders, err := peer.Locate(ctx, "printer")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(holders[0].PeerName, holders[0].Attrs)
	// Output: ada map[floor:2]
}

// Of those who claim a name, only the first gets it.
func ExampleIfVersion() {
	dataDir, stop := runPeer()
	defer stop()
	peer := client.New(dataDir)
	defer peer.Close()

	for _, who := range []string{"ada", "ben"} {
		switch _, err := peer.Put(context.Background(), "owner", []byte(who), client.IfVersion(0)); {
		case err == nil:
			fmt.Println(who, "is the owner")
		case errors.Is(err, api.ErrCondition):
			fmt.Println(who, "came too late")
		default:
			log.Fatal(err)
		}
	}
	// Output:
	// ada is the owner
	// ben came too late
}

// A write with a request id can be repeated, as it should be after
// api.ErrUnknown.
func ExampleRequestID() {
	dataDir, stop := runPeer()
	defer stop()
	peer := client.New(dataDir)
	defer peer.Close()

	for range 2 {
		total, err := peer.Call(context.Background(), "sold", "counter.add", []byte("3"), client.RequestID("order-1042"))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s\n", total)
	}
	// Output:
	// 3
	// 3
}

// runPeer stands in for `peer init && peer run`.
func runPeer() (dataDir string, stop func()) {
	dataDir, err := os.MkdirTemp("", "kith-example-")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := kith.Init(dataDir); err != nil {
		log.Fatal(err)
	}
	node, err := kith.Start(context.Background(), kith.Config{
		Name: "ada", DataDir: dataDir, Listen: []string{"/ip4/127.0.0.1/tcp/0"}, LogLevel: "error",
	})
	if err != nil {
		log.Fatal(err)
	}
	return dataDir, func() {
		node.Close()
		os.RemoveAll(dataDir)
	}
}
