package kafka

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// decodedExpansion is the most that a byte of a request is expected to
	// take, decoded and answered: an entry can be a few bytes on the wire.
	decodedExpansion = 256
	// Once the entries are counted, each is expected to take answeredEntryBytes,
	// and each byte to be copied answeredCopies times.
	answeredEntryBytes = 1 << 10
	answeredCopies     = 4
)

// decoded makes a handler of a function from a request to its response. The
// function owns the request, and may block. The memory of both is a share of
// the server's budget for answers, until the response is sent.
func decoded[Request kmsg.Request, Response kmsg.Response](answer func(*conn, Request) Response) handler {
	return func(c *conn, h header, body []byte) (err error) {
		// Earlier responses must not wait for this one, nor the share for them.
		if err := c.out.flush(); err != nil {
			return err
		}
		if c.answering, err = c.answers.take(c.running, len(body)*decodedExpansion); err != nil {
			return err
		}
		defer c.answering.release()
		request := kmsg.RequestForKey(h.key).(Request)
		request.SetVersion(h.version)
		if err := request.ReadFrom(bytes.Clone(body)); err != nil {
			return fmt.Errorf("%w: %w", errMalformed, err)
		}
		c.in.done()
		if c.answering.held() {
			entries := countEntries(reflect.ValueOf(request).Elem())
			if entries > maxRequestEntries {
				return errTooManyEntries
			}
			c.answering.shrink(entries*answeredEntryBytes + len(body)*answeredCopies)
		}
		if err := c.respond(h, answer(c, request)); err != nil {
			return err
		}
		if c.answering.held() && c.out.full() {
			c.answering.shrink(cap(c.out.outbox().buf))
			if err := c.out.drain(); err != nil {
				return err
			}
		}
		return c.login.failure
	}
}

// countEntries counts the elements of a request's arrays, and its unknown
// tagged fields, at every depth.
func countEntries(v reflect.Value) (n int) {
	switch v.Kind() {
	case reflect.Map:
		return v.Len()
	case reflect.Struct:
		for i := range v.NumField() {
			n += countEntries(v.Field(i))
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return 0
		}
		for i := range v.Len() {
			n += 1 + countEntries(v.Index(i))
		}
	default:
	}
	return n
}
