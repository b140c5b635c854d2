package expr

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
)

var card = Subject{
	Name: "gpu0", PeerName: "attic", PeerID: "12D3",
	Attrs:  map[string]string{"kind": "gpu", "vram_gb": "24", "cuda": "12.10", "free": "true", "a-b": "nan", "serial": "9007199254740993"},
	Labels: map[string]string{"rack": "07"},
	ARP:    ARP{Availability: 0.75, Score: 0.5}, RTT: 2500 * time.Microsecond,
}

func TestMatch(t *testing.T) {
	for want, texts := range map[bool][]string{
		true: {
			``, `attrs.kind == "gpu" && attrs.vram_gb >= 24`, `attrs.vram_gb > 9`, `attrs.vram_gb == 24.0`, `attrs.vram_gb == "24"`,
			`attrs.vram_gb in [16, 24]`, `labels.rack in ["07"]`, `labels.rack == 7`, `attrs.cuda.endsWith(".10")`, `attrs.cuda * 2 > 24`,
			`attrs.vram_gb / 16 == 1.5`, `attrs.free`, `attrs.free == "true"`, `attrs["a-b"] == "nan"`, `has(attrs.kind)`, `!has(attrs.x)`,
			`"kind" in attrs`, `attrs.x == 1 || name == "gpu0"`, `arp.availability * 100 == 75 && arp.score < 1`, `rtt_ms < 3`,
			`peer_name.matches("^at") && peer_id == "12D3"`, `attrs.exists(k, k.startsWith("vram"))`, `attrs.serial == 9007199254740993`,
		},
		false: {
			`attrs.x == 1`, `attrs.x != 1`, `!(attrs.x > 1)`, `attrs.kind > 3`, `attrs.kind`, `attrs.vram_gb > 100`,
			`labels.rack == "7"`, `attrs.cuda == "12.1"`, `attrs.serial == 9007199254740992`,
		},
	} {
		for _, text := range texts {
			f, err := Compile(text)
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			if got, err := f.Match(card); got != want || err != nil {
				t.Errorf("%s = %v, %v; want %v", text, got, err, want)
			}
		}
	}
}

func TestUnknownRoundTripMatchesNoCondition(t *testing.T) {
	for _, text := range []string{`rtt_ms < 5`, `rtt_ms >= 5`} {
		f, _ := Compile(text)
		if got, err := f.Match(Subject{RTT: -1}); got || err != nil {
			t.Errorf("%s = %v, %v", text, got, err)
		}
	}
}

func TestBrokenExpressions(t *testing.T) {
	for text, want := range map[string]string{
		`attrs.kind = "gpu"`:          "at 1:12",
		`attrs.kind = 1`:              "compare with ==",
		`attrs.kind == “gpu”`:         "straight quotes",
		`attrs.kind == gpu`:           "  attrs.kind == gpu\n                ^",
		"true &&\n arp.scor > 1":      "at 2:5",
		`name.matches("(")`:           "at 1:14",
		`name`:                        "gives a string",
		`rtt_ms < "x"`:                "at 1:8",
		strings.Repeat("(", 4000):     "broken",
		strings.Repeat("true||", 700): "4 KiB",
	} {
		if _, err := Compile(text); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %.300v, want an invalid request with %q", text, err, want)
		}
	}
}

func TestCostIsCapped(t *testing.T) {
	f, err := Compile(strings.Repeat("[1,2,3,4,5,6,7,8,9].all(x, ", 10) + "x > 0" + strings.Repeat(")", 10))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := f.Match(card); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("got %v, want an invalid request", err)
	}
}

func TestRequired(t *testing.T) {
	f, err := Compile(`attrs.kind == "gpu" && "x" == attrs["a-b"] && labels.l == "y" && attrs.n == 2 && (attrs.p == "1" || true)`)
	if want := map[string]string{"kind": "gpu", "a-b": "x"}; err != nil || !maps.Equal(f.Required(), want) {
		t.Errorf("got %v, %v; want %v", f.Required(), err, want)
	}
}

func BenchmarkMatch(b *testing.B) {
	f, _ := Compile(`attrs.kind == "gpu" && attrs.vram_gb >= 24`)
	for b.Loop() {
		_, _ = f.Match(card)
	}
}
