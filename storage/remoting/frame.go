package remoting

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
)

const (
	// MaxFrame is RocketMQ's limit on a frame, with its length prefix.
	MaxFrame = 16 << 20

	framePrefix    = 8
	encodingJSON   = 0
	encodingBinary = 1
)

// ErrMalformed marks bytes that do not follow the protocol.
var ErrMalformed = errors.New("malformed remoting data")

// ErrTooLarge marks a command that exceeds MaxFrame.
var ErrTooLarge = errors.New("remoting frame exceeds 16 MiB")

// languages is indexed by the binary header's language code.
var languages = []string{"JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST", "NODE_JS"}

const languageOther = 7

// Frame is one command as it is on the wire, length prefix included. A relay
// can write it on unchanged.
type Frame []byte

// ReadFrame reads the next frame into memory of its own.
func ReadFrame(r *bufio.Reader) (Frame, error) {
	size, err := PeekSize(r)
	if err != nil {
		return nil, err
	}
	// A peer that only announces a large frame gets no memory for it.
	if _, err := r.Peek(min(size, r.Size())); err != nil {
		return nil, err
	}
	frame := make(Frame, size)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	return frame, nil
}

// PeekSize waits for the start of the next frame, and returns its size.
func PeekSize(r *bufio.Reader) (int, error) {
	prefix, err := r.Peek(framePrefix)
	if err != nil {
		return 0, err
	}
	return frameSize(prefix)
}

// Frames are whole frames, back to back.
type Frames []byte

// TakeFrames reads the next frame and those that have arrived whole behind it. They last until r's next use.
func TakeFrames(r *bufio.Reader) (Frames, error) {
	end, err := PeekSize(r)
	if err != nil {
		return nil, err
	}
	if end > r.Size() {
		frame, err := ReadFrame(r)
		return Frames(frame), err
	}
	if _, err := r.Peek(end); err != nil {
		return nil, err
	}
	arrived, _ := r.Peek(r.Buffered())
	for len(arrived)-end >= framePrefix {
		size, bad := frameSize(arrived[end:])
		if bad != nil || size > len(arrived)-end {
			break
		}
		end += size
	}
	_, err = r.Discard(end)
	return arrived[:end], err
}

// All yields the frames, which share f's memory.
func (f Frames) All() iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		for len(f) > 0 {
			size := int(be.Uint32(f)) + 4
			if !yield(Frame(f[:size:size])) {
				return
			}
			f = f[size:]
		}
	}
}

func frameSize(prefix []byte) (int, error) {
	size := int64(be.Uint32(prefix)) + 4
	switch {
	case size > MaxFrame:
		return 0, ErrTooLarge
	case prefix[4] > encodingBinary:
		return 0, fmt.Errorf("%w: header encoding %d", ErrMalformed, prefix[4])
	case int64(Frame(prefix).bodyStart()) > size:
		return 0, fmt.Errorf("%w: header longer than its frame", ErrMalformed)
	}
	return int(size), nil
}

func (f Frame) bodyStart() int { return framePrefix + int(be.Uint32(f[4:])&0xFFFFFF) }

// AppendFrame appends c's frame to dst. On an error dst is returned as it was.
func (c *Command) AppendFrame(dst []byte) ([]byte, error) {
	start := len(dst)
	out := append(dst, 0, 0, 0, 0, 0, 0, 0, 0)
	encoding := uint32(encodingBinary)
	// The binary header has 16 bits for the code, too few for 5.x's pop codes.
	if c.JSON || c.Code > math.MaxInt16 {
		encoding, out = encodingJSON, c.appendJSON(out)
	} else {
		out = c.appendBinary(out)
	}
	size := len(out) - start + len(c.Body)
	if size > MaxFrame {
		return dst, ErrTooLarge
	}
	be.PutUint32(out[start:], uint32(size-4))
	be.PutUint32(out[start+4:], encoding<<24|uint32(len(out)-start-framePrefix))
	return append(out, c.Body...), nil
}

func (c *Command) appendBinary(dst []byte) []byte {
	language := slices.Index(languages, cmp.Or(c.Language, "GO"))
	if language < 0 {
		language = languageOther
	}
	dst = append(be.AppendUint16(dst, uint16(c.Code)), byte(language))
	dst = be.AppendUint16(dst, uint16(c.Version))
	dst = be.AppendUint32(dst, uint32(c.Opaque))
	dst = be.AppendUint32(dst, uint32(c.Flag))
	dst = append(appendSized32(dst, c.Remark), 0, 0, 0, 0)
	start := len(dst)
	for key, value := range c.Fields {
		if value != "" {
			dst = appendSized32(appendSized16(dst, key), value)
		}
	}
	be.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

func (c *Command) appendJSON(dst []byte) []byte {
	fields := make(Fields, len(c.Fields))
	for key, value := range c.Fields {
		if value != "" {
			fields[key] = value
		}
	}
	header, _ := json.Marshal(struct { // strings and integers always encode
		Code     int    `json:"code"`
		Fields   Fields `json:"extFields"`
		Flag     int32  `json:"flag"`
		Language string `json:"language"`
		Opaque   int32  `json:"opaque"`
		Remark   string `json:"remark,omitempty"`
		Version  int    `json:"version"`
	}{c.Code, fields, c.Flag, cmp.Or(c.Language, "GO"), c.Opaque, c.Remark, c.Version})
	return append(dst, header...)
}
