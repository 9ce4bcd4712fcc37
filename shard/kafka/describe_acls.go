package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// describeACLs serves versions 1 to 3, as a Kafka with no authorizer does. Tools such as MirrorMaker 2 tolerate this
// answer, and not the API's absence.
func describeACLs(c *call, _ *kmsg.DescribeACLsRequest) {
	resp := kmsg.NewPtrDescribeACLsResponse()
	resp.ErrorCode, resp.ErrorMessage = kerr.SecurityDisabled.Code, new("This broker has no authorizer.")
	c.reply(resp)
}
