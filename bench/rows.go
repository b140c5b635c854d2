package main

import "context"

// row is a work of the wide-area part, and the network that it runs on.
type row struct {
	name    string
	shape   shape
	systems []string
	run     func(*lab, context.Context) error
}

var (
	both     = []string{kithName, etcdName}
	onlyKith = []string{kithName}
)

var rows = []row{
	{"near-far", nearFar, both, lonePuts(timesEtcd(1.15), timesEtcd(0.6), nil)},
	{"one-down", even, both, (*lab).putWithOneDown},
	{"put64", even, both, (*lab).putMany},
	{"put1", even, both, lonePuts(timesEtcd(1.15), timesEtcd(0.6), timesEtcd(0.6))},
	{"etcd-put1", even.throughEtcdAPI(), both, (*lab).putAtLeaderAndFollower},
	{"get1", even, both, (*lab).loneGets},
	{"counter", even, both, (*lab).count},
	{"lock", even, onlyKith, (*lab).lock},
	{"publish", even, onlyKith, (*lab).publish},
	{"forward", even, onlyKith, (*lab).forward},
	{"proxy", proxyShape, onlyKith, (*lab).proxy},
	{"tasks", taskShape, onlyKith, (*lab).keepSlotsBusy},
	{"tasks-tenfold", taskShape, onlyKith, (*lab).tenfoldTasks},
	{"continents", continents, both, lonePuts(nil, nil, nil, nil, nil)},
	{"loss1", even.losing(1), both, (*lab).putUnderLoss},
	{"loss3", even.losing(3), both, (*lab).putUnderLoss},
	{"relayed", relayed, onlyKith, (*lab).putRelayed},
	{"no-replica", outsider, onlyKith, (*lab).useWithoutReplica},
	{"large", slowUplink, onlyKith, (*lab).putLarge},
	{"large-outside", slowUplink.withOutsider(), onlyKith, (*lab).useLargeWithoutReplica},
	{"beside-copy", slowUplink, onlyKith, (*lab).putBesideCopy},
	{"beside-bulk", slowUplink, onlyKith, (*lab).putBesideBulk},
	{"bulk-fast", fastUplink, onlyKith, (*lab).downloadAlone},
	{"bulk-long", longLink, onlyKith, (*lab).downloadAlone},
	{"bulk-loss", slowUplink.losing(1), onlyKith, (*lab).downloadAlone},
}

func rowNames() (names []string) {
	for _, r := range rows {
		names = append(names, r.name)
	}
	return names
}
