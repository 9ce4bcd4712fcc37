package config

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"millrace/shard/id"
)

// Listener is an address that clients connect to. An empty Host is every interface. Port may be 0: whoever
// binds it writes the bound port into Port, and into AdvertisedPort if that is 0, before the settings are shared.
type Listener struct {
	Name, Host     string
	Port           int
	AdvertisedHost string
	AdvertisedPort int
}

// readNode sets the node's id, and refuses settings that describe a cluster of more than this node.
func (b *Broker) readNode() error {
	v := b.Static
	b.NodeID = id.Node(v.number("node.id"))
	if old := id.Node(v.number("broker.id")); old >= 0 {
		if _, set := v["node.id"]; set && old != b.NodeID {
			return fmt.Errorf("broker.id is %d and node.id is %d: they are one setting, so remove broker.id", old, b.NodeID)
		}
		b.NodeID = old
	}
	node := strconv.Itoa(int(b.NodeID))
	v["node.id"], v["broker.id"] = node, node // tools read either
	if roles := v.text("process.roles"); len(SplitList(roles)) != 2 {
		return fmt.Errorf("process.roles is %q, but this build runs as a single node: set it to broker,controller", roles)
	}
	for _, voter := range SplitList(v.text("controller.quorum.voters")) {
		if !strings.HasPrefix(voter, node+"@") {
			return fmt.Errorf("controller.quorum.voters has %q, but this build runs as a single node: list only %s@host:port, or remove the key", voter, node)
		}
	}
	if len(SplitList(v.text("controller.quorum.bootstrap.servers"))) > 1 {
		return errors.New("controller.quorum.bootstrap.servers names several controllers, but this build runs as a single node: list only this one, or remove the key")
	}
	return nil
}

func (b *Broker) readListeners() error {
	bound, err := b.Static.endpoints("listeners")
	if err != nil {
		return err
	}
	advertised, err := b.Static.endpoints("advertised.listeners")
	if err != nil {
		return err
	}
	controllers := SplitList(strings.ToUpper(b.Static.text("controller.listener.names")))
	for _, l := range bound {
		isController := slices.Contains(controllers, l.Name)
		if err := b.Static.checkProtocol(l.Name, isController); err != nil {
			return err
		}
		if !isController {
			b.Listeners = append(b.Listeners, l)
		}
	}
	if len(b.Listeners) == 0 {
		return errors.New("listeners has none for clients: add one such as PLAINTEXT://127.0.0.1:9092")
	}
	for _, a := range advertised {
		if indexOf(bound, a.Name) < 0 && !slices.Contains(controllers, a.Name) {
			return fmt.Errorf("advertised.listeners names %s, which is not in listeners: use the same names in both", a.Name)
		}
		if net.ParseIP(a.Host).IsUnspecified() {
			return fmt.Errorf("advertised.listeners has %s, which no client can connect to: give this machine's name or address", a.Host)
		}
	}
	for i := range b.Listeners {
		if err := b.Listeners[i].advertise(advertised); err != nil {
			return err
		}
	}
	return nil
}

func (l *Listener) advertise(advertised []Listener) (err error) {
	as := *l
	if i := indexOf(advertised, l.Name); i >= 0 {
		as = advertised[i]
	}
	l.AdvertisedHost, l.AdvertisedPort = as.Host, as.Port
	if as.Host == "" || net.ParseIP(as.Host).IsUnspecified() {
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
		host, portText, splitErr := net.SplitHostPort(address)
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if name == "" || splitErr != nil || portErr != nil || strings.ContainsAny(name+host, " \t/") {
			return nil, fmt.Errorf("%s has %q: write NAME://host:port with a port up to 65535, such as PLAINTEXT://127.0.0.1:9092", key, item)
		}
		l := Listener{Name: strings.ToUpper(name), Host: host, Port: int(port)}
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
