package config

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Listener is an address that clients or peers connect to. An empty Host is every interface. Port may be 0: whoever
// binds it writes the bound port into Port, and into AdvertisedPort if that is 0, before the settings are shared.
type Listener struct {
	Name, Host     string
	Port           int
	AdvertisedHost string
	AdvertisedPort int
}

// readListeners sets Listeners, and Peer if one of them is the controller's. It returns the advertised ones.
func (b *Broker) readListeners() (advertised []Listener, err error) {
	bound, err := b.Static.endpoints("listeners")
	if err != nil {
		return nil, err
	}
	if advertised, err = b.Static.endpoints("advertised.listeners"); err != nil {
		return nil, err
	}
	controllers := SplitList(strings.ToUpper(b.Static.text("controller.listener.names")))
	for _, a := range advertised {
		if indexOf(bound, a.Name) < 0 && !slices.Contains(controllers, a.Name) {
			return nil, fmt.Errorf("advertised.listeners names %s, which is not in listeners: use the same names in both", a.Name)
		}
		if net.ParseIP(a.Host).IsUnspecified() {
			return nil, fmt.Errorf("advertised.listeners has %s, which no client can connect to: give this machine's name or address", a.Host)
		}
	}
	for _, l := range bound {
		rank := slices.Index(controllers, l.Name)
		if err := errors.Join(b.Static.checkProtocol(l.Name, rank >= 0), l.advertise(advertised)); err != nil {
			return nil, err
		}
		if rank < 0 {
			b.Listeners = append(b.Listeners, l)
		} else if b.Peer == nil || rank < slices.Index(controllers, b.Peer.Name) {
			b.Peer = &l
		}
	}
	return advertised, nil
}

// Advertised returns the host:port that others are told.
func (l *Listener) Advertised() string {
	return net.JoinHostPort(l.AdvertisedHost, strconv.Itoa(l.AdvertisedPort))
}

func (l *Listener) advertise(advertised []Listener) (err error) {
	as := *l
	if i := indexOf(advertised, l.Name); i >= 0 {
		as = advertised[i]
	}
	l.AdvertisedHost, l.AdvertisedPort = as.Host, as.Port
	if everywhere(as.Host) {
		if l.AdvertisedHost, err = os.Hostname(); err != nil {
			return fmt.Errorf("listener %s has no host to advertise: set advertised.listeners: %w", l.Name, err)
		}
	}
	return nil
}

func indexOf(listeners []Listener, name string) int {
	return slices.IndexFunc(listeners, func(l Listener) bool { return l.Name == name })
}

// endpoints reads a list of NAME://host:port.
func (v Values) endpoints(key string) ([]Listener, error) {
	var all []Listener
	for _, item := range SplitList(v.text(key)) {
		name, address, _ := strings.Cut(item, "://")
		host, port, ok := splitAddress(address)
		if name == "" || !ok || strings.ContainsAny(name, " \t/") {
			return nil, fmt.Errorf("%s has %q: write NAME://host:port with a port up to 65535, such as PLAINTEXT://127.0.0.1:9092", key, item)
		}
		l := Listener{Name: strings.ToUpper(name), Host: host, Port: port}
		if indexOf(all, l.Name) >= 0 {
			return nil, fmt.Errorf("%s names %s twice: give each listener a name of its own", key, l.Name)
		}
		all = append(all, l)
	}
	return all, nil
}

func (v Values) checkProtocol(listener string, isController bool) error {
	const key = "listener.security.protocol.map"
	for _, pair := range SplitList(strings.ToUpper(v.text(key))) {
		name, protocol, _ := strings.Cut(pair, ":")
		if strings.TrimSpace(name) != listener {
			continue
		}
		if protocol = strings.TrimSpace(protocol); protocol != "PLAINTEXT" {
			return fmt.Errorf("listener %s uses %q, but this build has no TLS or SASL: only PLAINTEXT listeners can be opened", listener, protocol)
		}
		return nil
	}
	if isController {
		return nil
	}
	return fmt.Errorf("listener %s has no security protocol: add %[1]s:PLAINTEXT to %s, or name it in controller.listener.names", listener, key)
}

func splitAddress(address string) (host string, port int, ok bool) {
	host, portText, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	return host, int(number), splitErr == nil && portErr == nil && !strings.ContainsAny(host, " \t/@")
}

func everywhere(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func loopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
