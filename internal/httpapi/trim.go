package httpapi

import (
	"context"
	"net/http"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

type trimRequest struct {
	Place place
	To    api.Position
}

var askToTrim = question[trimRequest, int64]{name: "trim", answer: (*call).trimLed}

func (c *call) trim() error {
	p, err := c.place(auth.Admin)
	if err != nil {
		return err
	}
	if p.Topic == engine.OffsetsTopic {
		return api.Errorf(api.Forbidden, "%s cannot be trimmed; delete a group instead", engine.OffsetsTopic)
	}
	to, err := parsePosition("to", c.query.Get("to"))
	if err != nil {
		return err
	}
	ctx, cancel := c.bounded()
	defer cancel()
	var trimmed api.Trimmed
	err = c.atLeader(ctx, p, func(node int32) (err error) {
		trimmed.Start, err = askToTrim.ask(ctx, c, node, trimRequest{p, to})
		return err
	})
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, trimmed)
}

func (c *call) trimLed(ctx context.Context, in trimRequest) (start int64, err error) {
	logs, err := c.led(in.Place)
	if err != nil {
		return 0, err
	}
	offset, _, err := locate(ctx, logs[0], in.To)
	if err != nil {
		return 0, err
	}
	return logs[0].Trim(ctx, offset)
}
