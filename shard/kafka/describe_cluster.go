package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The kinds of endpoint that DescribeCluster can ask for.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// describeCluster serves versions 0 to 2. A broker that is down counts as fenced.
func describeCluster(c *call, req *kmsg.DescribeClusterRequest) {
	resp := kmsg.NewPtrDescribeClusterResponse()
	switch req.EndpointType {
	case brokerEndpoints:
		v := c.view()
		resp.ClusterID, resp.ControllerID = v.ClusterID.String(), v.controller()
		for _, b := range v.brokers() {
			if b.live || req.IncludeFencedBrokers {
				resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack, IsFenced: !b.live})
			}
		}
		if req.IncludeClusterAuthorizedOperations {
			resp.ClusterAuthorizedOperations = clusterOperations
		}
	case controllerEndpoints:
		resp.ErrorCode, resp.ErrorMessage = kerr.MismatchedEndpointType.Code, new("This is a broker's endpoint, and the request asks for a controller's.")
	default:
		resp.ErrorCode, resp.ErrorMessage = kerr.UnsupportedEndpointType.Code, new("The endpoint type is unknown.")
	}
	c.reply(resp)
}
