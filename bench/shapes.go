package main

import (
	"cmp"
	"fmt"
	"time"

	"example.com/kith/internal/netlab"
)

// shape is a wide-area network, with one member at each site.
type shape struct {
	name string
	// millis has the round trip between each pair of sites.
	millis [][]int
	// loss is the share of packets lost in each direction.
	loss float64
	// uplink is that of every site.
	uplink netlab.Uplink
	// firewalled sites accept no connection, and no UDP.
	firewalled []int
	// replicas says how many of the sites, from the first, hold one. 0 means all.
	replicas int
	etcdAPI  bool
}

var (
	even    = shape{name: "50 ms apart", millis: allApart(3, 50)}
	nearFar = shape{name: "20 and 150 ms apart", millis: [][]int{{0, 20, 150}, {20, 0, 150}, {150, 150, 0}}}
	// Two sites in Europe, two in North America, and one in Asia.
	continents = shape{name: "Three continents", millis: [][]int{
		{0, 20, 90, 150, 170},
		{20, 0, 80, 140, 180},
		{90, 80, 0, 60, 220},
		{150, 140, 60, 0, 170},
		{170, 180, 220, 170, 0},
	}}
	// The second and third site reach each other only through the first.
	relayed = shape{name: "50 ms apart, two relayed", millis: allApart(3, 50), firewalled: []int{1, 2}}
	// The fourth site has no replica, and is near the first.
	outsider = shape{name: "No replica, 10 ms from one", replicas: 3, millis: [][]int{
		{0, 50, 50, 10},
		{50, 0, 50, 60},
		{50, 50, 0, 60},
		{10, 60, 60, 0},
	}}
)

func allApart(sites, millis int) [][]int {
	table := make([][]int, sites)
	for a := range table {
		table[a] = make([]int, sites)
		for b := range table {
			if a != b {
				table[a][b] = millis
			}
		}
	}
	return table
}

func (s shape) losing(percent int) shape {
	s.name, s.loss = fmt.Sprintf("%s, %d%% loss", s.name, percent), float64(percent)/100
	return s
}

func (s shape) throughEtcdAPI() shape {
	s.name, s.etcdAPI = s.name+", etcd API", true
	return s
}

func (s shape) build(network *netlab.Network) (layout, error) {
	where := layout{processes: len(s.millis), replicas: cmp.Or(s.replicas, len(s.millis)), etcdAPI: s.etcdAPI}
	for _, distances := range s.millis {
		host, err := network.AddHost()
		if err != nil {
			return layout{}, err
		}
		host.SetUplink(s.uplink)
		for i, other := range where.hosts {
			host.SetPath(other, netlab.Path{RoundTrip: time.Duration(distances[i]) * time.Millisecond, Loss: s.loss})
		}
		where.hosts = append(where.hosts, host)
	}
	for _, site := range s.firewalled {
		where.hosts[site].SetFirewall(true)
	}
	return where, nil
}
