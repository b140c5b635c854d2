package main

import (
	"context"
	"fmt"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func (a *app) showLock(name, group string) error {
	return a.caller.call(func(ctx context.Context, peer *client.Client) error {
		lock, err := peer.ShowLock(ctx, name, client.InGroup(group))
		if err != nil {
			return err
		}
		return a.console.print(lock, describeLock(lock, time.Now()))
	})
}

func describeLock(lock client.LockState, now time.Time) string {
	text := fmt.Sprintf("The lock %s is free.\n", plain(lock.Lock))
	if lock.Holder != nil {
		text = fmt.Sprintf("The lock %s is held by %s.\n", plain(lock.Lock), describeClaim(*lock.Holder, now))
		if lock.Holder.Mode == api.LockToken {
			text += "It is a token, which peers pass on; that one renewed it last.\n"
		}
	}
	if lock.Lapsed {
		text += fmt.Sprintf("Its lease has lapsed: the last renewal was %s ago. The next who asks takes it.\n", now.Sub(lock.Renewed).Round(time.Second))
	}
	for i, waiter := range lock.Waiters {
		text += fmt.Sprintf("Waiting, in place %d: %s.\n", i+1, describeClaim(waiter, now))
	}
	return text
}

func describeClaim(claim client.LockClaim, now time.Time) string {
	who := peerNames(claim.Peer)
	if claim.Caller != "" {
		who = plain(claim.Caller) + " through " + who
	}
	if !claim.Since.IsZero() {
		who += fmt.Sprintf(", since %s (%s)", claim.Since.Local().Format(time.DateTime), max(now.Sub(claim.Since), 0).Round(time.Second))
	}
	return who
}
