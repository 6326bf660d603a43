package ibv

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/warpbell/warpbell/verbs"
)

// maxGIDs is how many entries an address vector can name.
const maxGIDs = 256

type gidEntry struct {
	gid    verbs.GID // zero for an empty entry
	roceV2 bool
}

// gidTable is a port's table. Addresses come and go, so it has holes.
type gidTable struct {
	size     int
	ethernet bool
	entry    func(index int) gidEntry
}

func (t gidTable) choose(wanted *int) (int, verbs.GID, error) {
	switch {
	case wanted != nil:
		return t.take(*wanted)
	case !t.ethernet:
		return t.take(0)
	}
	ipv6 := -1
	for index := range t.size {
		e := t.entry(index)
		addr := netip.AddrFrom16(e.gid).Unmap()
		switch {
		case !e.roceV2 || addr.IsUnspecified() || addr.IsLinkLocalUnicast():
		case addr.Is4():
			return index, e.gid, nil
		case ipv6 < 0:
			ipv6 = index
		}
	}
	if ipv6 < 0 {
		return 0, verbs.GID{}, errors.New("it has no RoCEv2 address but link-local ones " +
			"(give its network interface an IP address, or choose a GID index)")
	}
	return t.take(ipv6)
}

func (t gidTable) take(index int) (int, verbs.GID, error) {
	if index < t.size {
		if gid := t.entry(index).gid; gid != (verbs.GID{}) {
			return index, gid, nil
		}
	}
	return 0, verbs.GID{}, fmt.Errorf("its table has no entry %d (`ibv_devinfo -v` lists the entries)", index)
}
