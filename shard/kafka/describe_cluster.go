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

// describeCluster serves versions 0 to 2.
func describeCluster(c *call, req *kmsg.DescribeClusterRequest) {
	resp := kmsg.NewPtrDescribeClusterResponse()
	switch req.EndpointType {
	case brokerEndpoints:
		node := c.node()
		resp.ClusterID, resp.ControllerID = c.shard.Cluster.String(), node.NodeID
		resp.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: node.NodeID, Host: node.Host, Port: node.Port, Rack: node.Rack}}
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
