package integration

import (
	"encoding/xml"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
)

const (
	upnpDevice  = "urn:schemas-upnp-org:device:WANConnectionDevice:1"
	upnpService = "urn:schemas-upnp-org:service:WANIPConnection:1"
)

// serveUPnP makes the router enough of a UPnP gateway to forward ports on request.
func (s *site) serveUPnP() {
	var search *net.UDPConn
	var control net.Listener
	var errs [3]error
	s.do(func() {
		var lan *net.Interface
		lan, errs[0] = net.InterfaceByName("switch")
		search, errs[1] = net.ListenMulticastUDP("udp4", lan, &net.UDPAddr{IP: net.IPv4(239, 255, 255, 250), Port: 1900})
		control, errs[2] = net.Listen("tcp4", s.subnet+"254:0")
	})
	if err := errors.Join(errs[:]...); err != nil {
		s.t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(s.answerUPnP), ReadHeaderTimeout: patience}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(control) })
	serving.Go(func() {
		for request := make([]byte, 1500); ; {
			_, from, err := search.ReadFrom(request)
			if err != nil {
				return
			}
			_, _ = search.WriteTo(fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nST: %s\r\nUSN: uuid:router\r\nLOCATION: http://%s/\r\n\r\n", upnpDevice, control.Addr()), from)
		}
	})
	s.t.Cleanup(func() {
		_, _ = server.Close(), search.Close()
		serving.Wait()
	})
}

func (s *site) answerUPnP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		fmt.Fprintf(w, `<root xmlns="urn:schemas-upnp-org:device-1-0"><device><deviceType>%s</deviceType><serviceList>
			<service><serviceType>%s</serviceType><controlURL>/</controlURL></service></serviceList></device></root>`, upnpDevice, upnpService)
		return
	}
	var request struct {
		Mapping struct{ NewProtocol, NewExternalPort, NewInternalClient, NewInternalPort string } `xml:"Body>AddPortMapping"`
	}
	err := xml.NewDecoder(r.Body).Decode(&request)
	if m := request.Mapping; m.NewProtocol != "" {
		rule := fmt.Sprintf(`add rule ip router forwarded iifname "wan" %s dport %s dnat to %s:%s`,
			strings.ToLower(m.NewProtocol), m.NewExternalPort, m.NewInternalClient, m.NewInternalPort)
		s.do(func() { err = exec.Command("nft", rule).Run() })
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	// One answer has the fields of every request that the peer makes.
	fmt.Fprintf(w, `<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><Response><NewRSIPAvailable>0</NewRSIPAvailable>
		<NewNATEnabled>1</NewNATEnabled><NewExternalIPAddress>%s</NewExternalIPAddress></Response></Body></Envelope>`, s.ip)
}
