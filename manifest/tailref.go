package manifest

import "slices"

// TailRef names the tails of a node up to an epoch.
type TailRef struct {
	Node  int32 `json:"node"`
	Epoch int64 `json:"epoch"`
}

// tails fills in what a single node leaves unsaid.
func (d *partitionDocument) tails() []TailRef {
	if d.Tails == nil && d.Claims > 0 {
		return []TailRef{{Epoch: d.Epoch}}
	}
	return d.Tails
}

func (d *partitionDocument) name(tail TailRef) {
	others := slices.DeleteFunc(slices.Clone(d.tails()), func(t TailRef) bool { return t.Node == tail.Node })
	d.Tails = append(others, tail)
}

// NameTail records that the writer is about to ship to a newer tail. A new leader
// seals and replays only those that the manifest names.
func (p *Partition) NameTail(tail TailRef) error {
	return p.edit(nil, func(d *draft) error {
		d.name(tail)
		return nil
	})
}

// DropOtherTails records that the writer's tail holds all that earlier leaders'
// do, which lets those nodes delete their part.
func (p *Partition) DropOtherTails() error {
	return p.edit(nil, func(d *draft) error {
		if len(d.Tails) < 2 {
			return errUnchanged
		}
		d.Tails = d.Tails[len(d.Tails)-1:]
		return nil
	})
}
