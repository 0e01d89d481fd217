package remoting

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-faster/jx"
)

// maxFields bounds the map that one header can make us build.
const maxFields = 1024

var (
	errTooManyFields = fmt.Errorf("it has over %d fields", maxFields)
	errAmbiguous     = errors.New("it can be read in two ways")
)

// Decode parses a frame from ReadFrame. The command's Body shares f's memory,
// so patching one patches the other.
func (f Frame) Decode() (*Command, error) { return new(Decoder).Decode(f) }

// Decoder parses frame after frame into the same Command, for a relay that
// keeps none of them.
type Decoder struct {
	// Only names the fields to decode (default all).
	Only []string

	command Command
}

// Decode is Frame.Decode, but its result lasts only until the next call.
func (d *Decoder) Decode(f Frame) (*Command, error) {
	fields := d.command.Fields
	if clear(fields); fields == nil {
		fields = Fields{}
	}
	d.command = Command{JSON: f[4] == encodingJSON, Body: f[f.bodyStart():], Fields: fields}
	decode := d.decodeBinary
	if d.command.JSON {
		decode = d.decodeJSON
	}
	if err := decode(f[framePrefix:f.bodyStart()]); err != nil {
		return nil, fmt.Errorf("%w: unreadable header: %v", ErrMalformed, err) //nolint:errorlint // its io.EOF is not the connection's
	}
	return &d.command, nil
}

func (d *Decoder) decodeBinary(header []byte) error {
	c, in := &d.command, cursor{rest: header}
	c.Code = in.u16()
	c.Language = languages[languageOther]
	if language := in.u8(); language < len(languages) {
		c.Language = languages[language]
	}
	c.Version = in.u16()
	c.Opaque = in.i32()
	c.Flag = in.i32()
	c.Remark = string(in.sized32())
	entries := cursor{rest: in.sized32()}
	text := string(entries.rest) // one allocation backs every key and value
	take := func(b []byte) string {
		end := len(text) - len(entries.rest)
		return text[end-len(b) : end]
	}
	for len(entries.rest) > 0 && !entries.short {
		key := take(entries.sized16())
		if value := take(entries.sized32()); d.Only == nil || slices.Contains(d.Only, key) {
			c.Fields[key] = value
		}
		if len(c.Fields) > maxFields {
			return errTooManyFields
		}
	}
	if in.short || entries.short {
		return io.ErrUnexpectedEOF
	}
	return nil
}

var headerKeys = [...]string{"code", "flag", "extFields", "opaque", "version", "language", "remark"}

// decodeJSON refuses what a broker might read differently. Java's parser matches keys without regard to case, "_" or
// "-", so {"code":310,"Code":25} would pass a relay's allow-list as a send.
func (d *Decoder) decodeJSON(header []byte) error {
	in := jx.GetDecoder()
	defer jx.PutDecoder(in)
	in.ResetBytes(header)
	var seen [len(headerKeys)]bool
	err := in.ObjBytes(func(in *jx.Decoder, key []byte) error {
		i := slices.Index(headerKeys[:], string(key))
		switch {
		case i < 0 && !resemblesHeaderKey(key):
			return in.Skip()
		case i < 0 || seen[i]:
			return errAmbiguous
		}
		seen[i] = true
		return d.decodeMember(in, headerKeys[i])
	})
	if err == nil && in.Skip() != io.EOF { //nolint:errorlint // a wrapped one means a value that was cut short
		return errAmbiguous
	}
	return err
}

func resemblesHeaderKey(key []byte) bool {
	isNoLetter := func(b byte) bool { return (b < 'a' || b > 'z') && (b < 'A' || b > 'Z') }
	foldsToKey := func(known string) bool { return len(known) == len(key) && strings.EqualFold(known, string(key)) }
	return slices.ContainsFunc(key, isNoLetter) || slices.ContainsFunc(headerKeys[:], foldsToKey)
}

func (d *Decoder) decodeMember(in *jx.Decoder, key string) (err error) {
	switch c := &d.command; key {
	case "code":
		c.Code, err = in.Int()
	case "flag":
		c.Flag, err = in.Int32()
	case "opaque":
		c.Opaque, err = in.Int32()
	case "version":
		c.Version, err = in.Int()
	case "language":
		c.Language, err = decodeText(in)
	case "remark":
		c.Remark, err = decodeText(in)
	case "extFields":
		if in.Next() == jx.Null {
			return in.Null()
		}
		return in.ObjBytes(d.decodeField)
	}
	return err
}

func (d *Decoder) decodeField(in *jx.Decoder, key []byte) (err error) {
	fields := d.command.Fields
	var name string
	if d.Only == nil {
		name = string(key)
	} else if i := slices.Index(d.Only, string(key)); i >= 0 {
		name = d.Only[i]
	} else {
		return in.Skip()
	}
	if in.Next() == jx.Null {
		delete(fields, name)
		return in.Null()
	}
	if fields[name], err = decodeText(in); len(fields) > maxFields {
		return errTooManyFields
	}
	return err
}

// decodeText takes numbers and booleans as text too, as Java does: the C++ client sends them.
func decodeText(in *jx.Decoder) (string, error) {
	switch in.Next() {
	case jx.String:
		return in.Str()
	case jx.Null:
		return "", in.Null()
	default:
		raw, err := in.Raw()
		return string(raw), err
	}
}
