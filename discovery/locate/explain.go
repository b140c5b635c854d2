package locate

import (
	"fmt"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
)

// maxSteps bounds an explanation. Later messages are added to its last step.
const maxSteps = 1000

// Step is one thing that a lookup did or heard.
type Step struct {
	At       time.Duration
	Action   string
	Peers    []ID
	Messages int
	Note     string
}

func (l *Lookup) note(now time.Duration, action string, peers []ID, messages int, note string) {
	switch n := len(l.steps); {
	case !l.Explain:
	case n > maxSteps:
		l.steps[maxSteps].Messages += messages
	case n == maxSteps:
		l.steps = append(l.steps, Step{At: now - l.began, Action: "more", Messages: messages})
	default:
		l.steps = append(l.steps, Step{now - l.began, action, peers, messages, note})
	}
}

// noteRequest makes one step of the requests that leave together.
func (l *Lookup) noteRequest(now time.Duration, action string, to ID) {
	if n := len(l.steps); n > 0 && l.steps[n-1].At == now-l.began && l.steps[n-1].Action == action {
		l.steps[n-1].Peers = append(l.steps[n-1].Peers, to)
		l.steps[n-1].Messages++
		return
	}
	l.note(now, action, []ID{to}, 1, "")
}

func (l *Lookup) noteMulticast(now time.Duration, members []ID) {
	if l.Explain {
		l.note(now, "multicast", members, len(members), fmt.Sprint("group ", l.group))
	}
}

func (l *Lookup) noteAnswer(now time.Duration, from ID, answer *pb.Answer) {
	said := "knows nothing"
	switch {
	case len(answer.GetLocations()) > 0:
		said = "holds it"
	case len(answer.GetLeads()) > 0:
		said = "keeps an entry"
	case answer.GetAddress().GetMove() != 0:
		said = "has a forwarding address"
	case answer.GetAddress() != nil:
		said = "has a reference"
	}
	l.note(now, "answer", []ID{from}, 1, said)
}
