package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"millrace/tiered/objstore"
)

const someTier = "tiered.url=s3://bucket/prefix"

func TestAURLIsAllThatTheTierNeeds(t *testing.T) {
	same(t, "tier", load(t, "", someTier).Tier, Tier{
		Store: objstore.Options{URL: "s3://bucket/prefix"}, UploadBytes: 64 << 20, UploadRate: 512 << 20, MergeBytes: 512 << 20,
		UploadInterval: 10 * time.Minute, MergeMinAge: time.Hour, MergePercent: 20,
	})
	const endpoint, kafkasRate = "tiered.s3.endpoint=http://localhost:1", "remote.log.manager.copy.max.bytes.per.second=7"
	same(t, "path style", load(t, "", someTier, endpoint).Tier.Store.PathStyle, true)
	same(t, "host style", load(t, "", someTier, endpoint, "tiered.s3.path.style=false").Tier.Store.PathStyle, false)
	same(t, "Kafka's rate", load(t, "", kafkasRate).Tier.UploadRate, 7)
	same(t, "our rate", load(t, "", kafkasRate, "tiered.upload.bytes.per.second=8").Tier.UploadRate, 8)
}

func TestBadTierSettingsNameTheCauseAndNoSecret(t *testing.T) {
	for sets, want := range map[string]string{
		"tiered.url=/dir":                                     "file:///directory",
		"tiered.url=file://dir":                               "file:///directory",
		"tiered.url=s3://host:9000/bucket":                    "tiered.s3.endpoint",
		"tiered.url=s3://me:hush@bucket":                      "has a user",
		"tiered.url=s3://bucket/a/../b":                       "part of its prefix",
		"tiered.url=file:///dir tiered.s3.sse=AES256":         "no meaning",
		"tiered.s3.region=r":                                  "set tiered.url",
		"remote.log.storage.system.enable=true":               "set tiered.url",
		someTier + " remote.log.storage.system.enable=false":  "remove one",
		someTier + " tiered.s3.endpoint=localhost:9000":       "https://host",
		someTier + " tiered.s3.endpoint=http://me:hush@local": "no user",
		someTier + " tiered.s3.storage.class=DEEP_ARCHIVE":    "read at once",
		someTier + " tiered.s3.sse=yes":                       "AES256",
		someTier + " tiered.s3.checksum=sha1":                 "crc32c or md5",
		someTier + " tiered.s3.sse.kms.key.id=k":              "add tiered.s3.sse",
		someTier + " tiered.s3.secret.key=hush":               "set both",
		someTier + " tiered.s3.secret.kye=hush":               "the nearest is tiered.s3.secret.key",
	} {
		_, err := Load("", strings.Fields(sets))
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hush") {
			t.Errorf("%s: got %v, want an error with %q", sets, err, want)
		}
	}
}

func TestSecretsAreNotDescribed(t *testing.T) {
	b := load(t, "", someTier, "tiered.s3.access.key=hush", "tiered.s3.secret.key=hush", "tiered.s3.session.token=hush")
	same(t, "secret", b.Tier.Store.SecretKey, "hush")
	for _, e := range (Layers{Static: b.Static}).DescribeBroker() {
		if e.Value != nil && *e.Value == "hush" || strings.Contains(fmt.Sprint(e.Synonyms), "hush") {
			t.Errorf("%s shows its value", e.Key.Name)
		}
	}
}

func TestTopicsAreTieredUnlessTheySayOtherwise(t *testing.T) {
	static := load(t, "", someTier).Static
	same(t, "no tier", Layers{}.Resolve().Remote, false)
	same(t, "default", Layers{Static: static}.Resolve().Remote, true)
	same(t, "described", Layers{Static: static}.TopicValue(remoteKey), "true")
	same(t, "internal", Layers{Static: static, Internal: true}.Resolve().Remote, false)
	same(t, "off", Layers{Static: static, Topic: Values{remoteKey: "false"}}.Resolve().Remote, false)
	same(t, "no copy", Layers{Static: static, Topic: Values{"remote.log.copy.disable": "true"}}.Resolve().Remote, false)
	for want, l := range map[string]Layers{
		"until every node has tiered.url": {Topic: Values{RestoreKey: RestorePending}},
		"stays on local disk":             {Static: static, Internal: true, Topic: Values{remoteKey: "true"}},
		"local.retention.ms (-1) keeps":   {Static: static, Topic: Values{"local.retention.ms": "-1"}},
		"than retention.bytes (5)":        {Static: static, Topic: Values{"local.retention.bytes": "6", "retention.bytes": "5"}},
	} {
		if err := l.Check(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestTheBrokersLocalRetentionIsCutToTheTopics(t *testing.T) {
	l := Layers{Static: load(t, "", someTier, "log.local.retention.ms=100").Static}
	same(t, "shorter", l.Resolve().LocalRetentionMs, 100)
	l.Topic = Values{"retention.ms": "50", "retention.bytes": "9"}
	same(t, "allowed", l.Check(), nil)
	same(t, "longer", l.Resolve().LocalRetentionMs, 50)
	same(t, "unset", l.Resolve().LocalRetentionBytes, 9)
}
