package kafka

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9](?:[a-zA-Z0-9\-.]*[a-zA-Z0-9])?$`)

// rebootstrapRequired tells a client that it has reached another node than it meant to.
const rebootstrapRequired = 129

// apiVersions serves versions 0 to 5.
func apiVersions(c *call, req *kmsg.ApiVersionsRequest) {
	resp := kmsg.NewPtrApiVersionsResponse()
	checked := req.Version >= 5 && req.ClusterID != nil
	cluster := c.shard.Meta().ClusterID // zero until the node has joined one
	switch {
	case req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)),
		req.Version >= 5 && checked != (id.Node(req.NodeID) != id.NoNode):
		resp.ErrorCode = kerr.InvalidRequest.Code
	case checked && (cluster != id.UUID{} && *req.ClusterID != cluster.String() || id.Node(req.NodeID) != c.shard.Config.NodeID):
		resp.ErrorCode = rebootstrapRequired
	default:
		for key := range int16(len(c.apis)) {
			if c.apis.find(key) != nil {
				resp.ApiKeys = append(resp.ApiKeys, c.apis.versions(key))
			}
		}
	}
	c.reply(resp)
}

func (t *table) versions(key int16) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: key, MinVersion: t[key].min, MaxVersion: t[key].max}
}

// unsupportedAPIVersions answers a version that we do not know in the one that every client does.
func unsupportedAPIVersions(c *call) {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode, resp.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{c.apis.versions(c.key)}
	c.version = 0
	c.reply(resp)
}
