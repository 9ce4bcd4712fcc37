package controller

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/wal/batch"
)

// KafkaRequest wraps a CreateTopics, DeleteTopics, CreatePartitions, AlterConfigs or IncrementalAlterConfigs request.
func KafkaRequest(req kmsg.Request) []byte {
	return req.AppendTo(kbin.AppendInt16(kbin.AppendInt16(header(kafkaKind), req.Key()), req.GetVersion()))
}

// KafkaResponse returns the answer to req. With no response, every item of it has REQUEST_TIMED_OUT.
func KafkaResponse(req kmsg.Request, response []byte) kmsg.Response {
	if resp := req.ResponseKind(); resp.ReadFrom(responseBody(response)) == nil {
		return resp
	}
	return timedOut(req)
}

func (c *Controller) decideKafka(response, body []byte) ([]byte, []batch.Record) {
	r := kbin.Reader{Src: body}
	req, version := kmsg.RequestForKey(r.Int16()), r.Int16()
	if req == nil || version < 0 || version > req.MaxVersion() {
		return response, nil
	}
	if req.SetVersion(version); req.ReadFrom(r.Src) != nil {
		return response, nil
	}
	var resp kmsg.Response
	var records []batch.Record
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		resp, records = c.createTopics(req)
	case *kmsg.DeleteTopicsRequest:
		resp, records = c.deleteTopics(req)
	case *kmsg.CreatePartitionsRequest:
		resp, records = c.createPartitions(req)
	case *kmsg.AlterConfigsRequest:
		resp, records = c.alterConfigs(req)
	case *kmsg.IncrementalAlterConfigsRequest:
		resp, records = c.incrementalAlterConfigs(req)
	default:
		return response, nil
	}
	return resp.AppendTo(response), records
}

func timedOut(req kmsg.Request) kmsg.Response {
	why := refuse(kerr.RequestTimedOut, "No controller answered in time, and the request may yet take effect. A majority of the voters must be up.")
	code, message := why.wire()
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		return &kmsg.CreateTopicsResponse{Version: req.Version, Topics: each(req.Topics, func(t kmsg.CreateTopicsRequestTopic) kmsg.CreateTopicsResponseTopic {
			return notCreated(t.Topic, why)
		})}
	case *kmsg.DeleteTopicsRequest:
		return &kmsg.DeleteTopicsResponse{Version: req.Version, Topics: each(targets(req), func(t target) kmsg.DeleteTopicsResponseTopic {
			return t.answer(why)
		})}
	case *kmsg.CreatePartitionsRequest:
		type answer = kmsg.CreatePartitionsResponseTopic
		return &kmsg.CreatePartitionsResponse{Version: req.Version, Topics: each(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) answer {
			return answer{Topic: t.Topic, ErrorCode: code, ErrorMessage: message}
		})}
	case *kmsg.AlterConfigsRequest:
		type answer = kmsg.AlterConfigsResponseResource
		return &kmsg.AlterConfigsResponse{Version: req.Version, Resources: each(req.Resources, func(r kmsg.AlterConfigsRequestResource) answer {
			return answer(altered(resource{r.ResourceType, r.ResourceName}, why))
		})}
	case *kmsg.IncrementalAlterConfigsRequest:
		return &kmsg.IncrementalAlterConfigsResponse{Version: req.Version, Resources: each(req.Resources, func(a alteration) outcome {
			return altered(resource{a.ResourceType, a.ResourceName}, why)
		})}
	}
	panic(fmt.Sprintf("controller: %s is not the controller's to decide", kmsg.NameForKey(req.Key())))
}

func each[T, A any](items []T, answer func(T) A) []A {
	answers := make([]A, len(items))
	for i, item := range items {
		answers[i] = answer(item)
	}
	return answers
}
