package httpapi

import (
	"testing"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

func TestTopicLifecycle(t *testing.T) {
	n := newNode(t, Options{}, declare("fixed", nil), func(o *engine.Options) { o.NoAutoCreate = true })
	n.do("POST /v1/topics/t/records", "x").is(404)
	n.do("PUT /v1/topics/t", `{"retension.ms": 1}`).is(400, "retention.ms")
	n.do("PUT /v1/topics/t", `[1]`).is(400)

	const wanted = `{"partitions": 2, "retention.ms": "30d"}`
	created := decode[api.Topic](n.do("PUT /v1/topics/t", wanted).is(201, `"name":"retention.ms","value":"2592000000","overridden":true`))
	n.do("PUT /v1/topics/t", wanted).is(200)
	n.do("PUT /v1/topics/t", "").is(200, "2592000000")
	n.do("PUT /v1/topics/t", `{"partitions": 3}`).is(409)

	altered := decode[api.Topic](n.do("PATCH /v1/topics/t", `{"partitions": 3, "retention.ms": null, "deletion.protection": true}`).
		is(200, `"name":"retention.ms","value":"604800000","overridden":false`))
	if len(created.Partitions) != 2 || len(altered.Partitions) != 3 {
		t.Errorf("had %d partitions, then %d", len(created.Partitions), len(altered.Partitions))
	}
	n.do("PATCH /v1/topics/t", `{"partitions": 1}`).is(400)
	n.do("PATCH /v1/topics/t", `{"retension.ms": null}`).is(400)
	n.do("PATCH /v1/topics/t", `{"retention.ms": "1h"}`).is(409, "deletion.protection")
	n.do("DELETE /v1/topics/t", "").is(409, "deletion.protection")
	n.do("PATCH /v1/topics/fixed", `{"retention.ms": "1h"}`).is(409, "declared")
	n.do("GET /v1/topics", "").is(200, `"name":"fixed"`, `"name":"t"`)

	n.do("PATCH /v1/topics/t", `{"deletion.protection": false}`).is(200)
	n.do("DELETE /v1/topics/t", "").is(204)
	n.do("DELETE /v1/topics/t", "").is(404)
	if again := decode[api.Topic](n.do("PUT /v1/topics/t", "").is(201)); again.ID == created.ID {
		t.Error("the id was used again")
	}
}

func TestGroupOffsets(t *testing.T) {
	n := newNode(t, Options{}, declare("t", settings.Overrides{"partitions": "2"}))
	n.do("POST /v1/topics/t/records?partition=0", "a\nb\nc\n", asText).is(200)
	const offsets = " /v1/groups/team%2Fa/offsets"
	n.do("GET"+offsets, "").is(404)
	n.do("PUT"+offsets, `{"offsets":[{"topic":"t","offset":"end"}]}`).is(200, `"name":"team/a"`, `"partition":0,"offset":3`, `"partition":1,"offset":0`)
	n.do("PUT"+offsets, `{"offsets":[{"topic":"t","partition":0,"offset":1,"epoch":1,"metadata":"m"}]}`).is(200)
	for body, status := range map[string]int{
		`{}`:                                     400,
		`{"offsets":[{"topic":"t","offset":1}]}`: 400,
		`{"offsets":[{"topic":"t","partition":0}]}`:                                      400,
		`{"offsets":[{"topic":"t","partition":0,"offset":4}]}`:                           416,
		`{"offsets":[{"topic":"t","partition":0,"offset":2,"epoch":9}]}`:                 409,
		`{"offsets":[{"topic":"t","offset":"start"},{"topic":"absent","offset":"end"}]}`: 404,
	} {
		n.do("PUT"+offsets, body).is(status)
	}
	const position = `"partition":0,"offset":1,"epoch":1,"lag":2,"metadata":"m"`
	for _, line := range []string{"GET" + offsets, "GET /v1/groups", "GET /v1/status"} {
		n.do(line, "").is(200, position)
	}
	n.do("DELETE /v1/topics/"+engine.OffsetsTopic+"/partitions/0/records?to=end", "").is(403)
	n.do("DELETE /v1/groups/team%2Fa", "").is(204)
	n.do("GET /v1/groups", "").is(200, `{"groups":[]}`)
}

func TestStatusShowsWhatTheBucketLacks(t *testing.T) {
	n := newNode(t, Options{Version: "v1", BucketURL: "s3://b"})
	n.outage.Store(true)
	n.post("t", "a\nb\n")
	status := decode[api.Status](n.do("GET /v1/status", "").is(200, `"version":"v1"`, "s3://b"))
	if p := status.Topics[0].Partitions[0]; p.Shipped != 0 || p.End != 2 || p.AppendedRecords != 2 || p.UnshippedBytes == 0 || status.UploadLagMs == 0 {
		t.Errorf("in an outage: got %+v", status)
	}
	n.outage.Store(false)
	n.do("POST /v1/flush", "").is(204)
	if p := decode[api.Status](n.do("GET /v1/status", "")).Topics[0].Partitions[0]; p.Shipped != 2 || p.UnshippedBytes != 0 {
		t.Errorf("after a flush: got %+v", p)
	}
}
