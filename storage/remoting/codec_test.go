package remoting

import (
	"bufio"
	"bytes"
	"encoding/json"
	"maps"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func decodeFrame(data []byte) (*Command, error) {
	frame, err := ReadFrame(bufio.NewReader(bytes.NewReader(data)))
	if err != nil {
		return nil, err
	}
	return frame.Decode()
}

func jsonFrame(header string) []byte {
	return append(be.AppendUint32(be.AppendUint32(nil, uint32(4+len(header))), uint32(len(header))), header...)
}

func sampleCommand(inJSON bool) *Command {
	return &Command{
		Code: ReqSendV2, Language: "JAVA", Version: Version, Opaque: -7, Flag: FlagOneway, Remark: "注意",
		Fields: Fields{"b": "topic", "i": "KEYS\x01\"k\"\x02"}, Body: []byte("body"), JSON: inJSON,
	}
}

func TestFrameRoundTripDropsEmptyFields(t *testing.T) {
	for _, inJSON := range []bool{false, true} {
		sent := sampleCommand(inJSON)
		sent.Fields["empty"] = ""
		frame, err := sent.AppendFrame([]byte("before"))
		require.NoError(t, err)
		got, err := decodeFrame(frame[len("before"):])
		require.NoError(t, err)
		require.Equal(t, sampleCommand(inJSON), got)
	}
}

func TestJSONHeaderTakesUnquotedValues(t *testing.T) {
	got, err := decodeFrame(jsonFrame(`{"code":11,"language":"CPP","extFields":{"queueId":3,"m":true,"gone":null}}`))
	require.NoError(t, err)
	require.Equal(t, Fields{"queueId": "3", "m": "true"}, got.Fields)
}

func TestBadFramesAreRefused(t *testing.T) {
	for name, data := range map[string][]byte{
		"header past the frame": {0, 0, 0, 4, 1, 0, 0, 9},
		"unknown encoding":      {0, 0, 0, 4, 2, 0, 0, 0},
		"no room for a header":  {0, 0, 0, 0, 0, 0, 0, 0},
		"short binary header":   {0, 0, 0, 5, 1, 0, 0, 1, 0},
		"not an object":         jsonFrame(`[]`),
		"a second object":       jsonFrame(`{"code":310}{"code":25}`),
		"deep nesting":          jsonFrame(`{"a":` + strings.Repeat("[", 1<<20)),
	} {
		_, err := decodeFrame(data)
		require.ErrorIs(t, err, ErrMalformed, name)
	}
	_, err := decodeFrame([]byte("PROXY TCP4 10.0.0.1"))
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = OK(nil, make([]byte, MaxFrame)).AppendFrame(nil)
	require.ErrorIs(t, err, ErrTooLarge)
}

func FuzzFrame(f *testing.F) {
	for _, inJSON := range []bool{false, true} {
		frame, _ := sampleCommand(inJSON).AppendFrame(nil)
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := decodeFrame(data)
		if err != nil {
			return
		}
		frame, err := first.AppendFrame(nil)
		require.NoError(t, err)
		second, err := decodeFrame(frame)
		require.NoError(t, err)
		require.Equal(t, first.Opaque, second.Opaque)
		require.Equal(t, first.Body, second.Body)
	})
}

// FuzzJSONHeader checks that a header which passes has the same code and flag for a second parser. Like Java's, that
// one ignores the case of keys.
func FuzzJSONHeader(f *testing.F) {
	const fromJava = `{"code":310,"extFields":{"a":"g"},"flag":0,"language":"JAVA","opaque":1,"serializeTypeCurrentRPC":"JSON","version":409}`
	_, err := decodeFrame(jsonFrame(fromJava))
	require.NoError(f, err)
	f.Add(fromJava)
	f.Add(`{"code":310,"CODE":25}`)
	f.Add(` {"flag":1, "code" : 11 }`)
	f.Fuzz(func(t *testing.T, text string) {
		cmd, err := decodeFrame(jsonFrame(text))
		if err != nil {
			return
		}
		var other struct{ Code, Flag int32 }
		if json.NewDecoder(bytes.NewBufferString(text)).Decode(&other) == nil {
			require.EqualValues(t, other.Code, cmd.Code)
			require.Equal(t, other.Flag, cmd.Flag)
		}
	})
}

func TestDecoderKeepsOnlyTheNamedFieldsOfTheLatestFrame(t *testing.T) {
	decoder := Decoder{Only: []string{"b", "c"}}
	for _, inJSON := range []bool{false, true} {
		for _, name := range decoder.Only {
			sent := sampleCommand(inJSON)
			sent.Fields = Fields{name: "kept", "i": "\x01"}
			frame, err := sent.AppendFrame(nil)
			require.NoError(t, err)
			got, err := decoder.Decode(frame)
			require.NoError(t, err)
			delete(sent.Fields, "i")
			require.Equal(t, sent, got)
		}
	}
}

func sampleRecord(topic, bornHost, storeHost string) []byte {
	return AppendRecord(nil, &Record{
		Topic: topic, QueueID: 3, QueueOffset: 41, PhysicalOffset: 1 << 33, ReconsumeTimes: 2, Body: []byte("body"),
		BornHost: netip.MustParseAddrPort(bornHost), StoreHost: netip.MustParseAddrPort(storeHost), Properties: "TAGS\x01a",
	})
}

func TestRecordRoundTripAndPatch(t *testing.T) {
	const v4, v6 = "10.0.0.1:10911", "[fd00::1]:10911"
	require.Len(t, sampleRecord("t", v4, v4), 91+len("t"+"body"+"TAGS\x01a"))
	for _, tc := range []struct{ topic, born, store, patch, unfit string }{
		{"t", v4, v4, "10.0.0.2:12000", v6},
		{"t", v6, v4, "10.0.0.2:12000", v6},
		{strings.Repeat("t", 200), v4, v6, "[fd00::2]:12000", v4},
	} {
		raw := sampleRecord(tc.topic, tc.born, tc.store)
		r, err := DecodeRecord(raw)
		require.NoError(t, err)
		require.Equal(t, raw, AppendRecord(nil, &r))
		two := bytes.Repeat(raw, 2)
		for _, host := range []string{tc.patch, tc.unfit} {
			PatchStoreHosts(two, func(netip.AddrPort) (netip.AddrPort, bool) { return netip.MustParseAddrPort(host), true })
		}
		require.Equal(t, bytes.Repeat(sampleRecord(tc.topic, tc.born, tc.patch), 2), two)

		patched, err := DecodeRecord(two[len(raw):])
		require.NoError(t, err)
		host, offset, err := ParseOffsetID(patched.ID())
		require.NoError(t, err)
		require.Equal(t, tc.patch, host.String())
		require.EqualValues(t, 1<<33, offset)
	}
}

func TestDamagedRecordSparesItsNeighbours(t *testing.T) {
	good := sampleRecord("t", "10.0.0.1:1", "10.0.0.1:1")
	data := bytes.Repeat(good, 3)
	data[len(good)+84] = 0x7f // the second body's length
	records, err := DecodeRecords(append(data, "tail"...))
	require.ErrorIs(t, err, ErrMalformed)
	require.Len(t, records, 3)
	require.ErrorIs(t, records[1].Damage, ErrMalformed)
	require.Equal(t, records[0], records[2])
}

func FuzzRecords(f *testing.F) {
	f.Add(sampleRecord("t", "10.0.0.1:1", "[fd00::1]:2"))
	f.Fuzz(func(t *testing.T, data []byte) {
		patched := bytes.Clone(data)
		PatchStoreHosts(patched, func(stored netip.AddrPort) (netip.AddrPort, bool) { return netip.AddrPortFrom(stored.Addr(), 1), true })
		records, _ := DecodeRecords(patched)
		for _, r := range records {
			if r.Damage == nil {
				again, err := DecodeRecord(AppendRecord(nil, &r))
				require.NoError(t, err)
				require.Equal(t, r.Body, again.Body)
				require.Equal(t, r.Properties, again.Properties)
			}
		}
	})
}

func FuzzBatch(f *testing.F) {
	f.Add(AppendBatchEntry(nil, BatchEntry{Flag: 1, Body: []byte("body"), Properties: "TAGS\x01a"}))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := DecodeBatch(data)
		if err != nil {
			return
		}
		var body []byte
		for _, e := range entries {
			body = AppendBatchEntry(body, e)
		}
		require.Len(t, body, len(data))
		again, err := DecodeBatch(body)
		require.NoError(t, err)
		require.Equal(t, entries, again)
	})
}

func FuzzOffsetID(f *testing.F) {
	f.Add("7F00000100002A9F0000000000000010")
	f.Fuzz(func(t *testing.T, id string) {
		if host, offset, err := ParseOffsetID(id); err == nil {
			_, again, err := ParseOffsetID(OffsetID(host, offset))
			require.NoError(t, err)
			require.Equal(t, offset, again)
		}
	})
}

func FuzzProperties(f *testing.F) {
	f.Add("A\x011\x02\x01no name\x02no value\x01\x02A\x012", "A", "3")
	f.Fuzz(func(t *testing.T, stored, name, value string) {
		if name == "" || !ValidPropertyText(name+value) {
			return
		}
		want := maps.Collect(Properties(stored).All())
		require.Equal(t, want[name], Properties(stored).Get(name))
		if want[name] = value; value == "" {
			delete(want, name)
		}
		require.Equal(t, want, maps.Collect(Properties(stored).With(name, value).All()))
	})
}

type fastJSON struct {
	Brokers []BrokerData    `json:"brokerDatas"`
	Offsets QueueMap[int64] `json:"offsetTable"`
}

const fastJSONText = `{"brokerDatas":[{"brokerAddrs":{0:"a:1",1:"[::1]:2"},"brokerName":"{0:\"b\",","cluster":"c"}],` +
	`"offsetTable":{{"brokerName":"b:}","queueId":1,"topic":"t"}:5}}`

func TestJSONWithBareAndObjectKeys(t *testing.T) {
	var got fastJSON
	require.NoError(t, UnmarshalJSON([]byte(fastJSONText), &got))
	require.Equal(t, fastJSON{
		Brokers: []BrokerData{{Addrs: map[int64]string{0: "a:1", 1: "[::1]:2"}, Name: `{0:"b",`, Cluster: "c"}},
		Offsets: QueueMap[int64]{{BrokerName: "b:}", QueueID: 1, Topic: "t"}: 5},
	}, got)
	text, err := MarshalJSON(got)
	require.NoError(t, err)
	require.Equal(t, fastJSONText, string(text))
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(fastJSONText))
	f.Add([]byte(`{"a": [1, {"b": null}], "c": "\\"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = UnmarshalJSON(data, new(fastJSON)) // it must only not panic
		if json.Valid(data) {
			require.Equal(t, string(data), string(quoteKeys(data)), "standard JSON passes unchanged")
		}
	})
}

func BenchmarkDecodeJSONHeader(b *testing.B) {
	frame := Frame(jsonFrame(`{"code":0,"extFields":{"queueId":"1","TRACE_ON":"true","MSG_REGION":"DefaultRegion",` +
		`"msgId":"7F00000100002A9F0000000000000010","queueOffset":"12345"},"flag":1,"language":"JAVA","opaque":77,"version":475}`))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := frame.Decode(); err != nil {
			b.Fatal(err)
		}
	}
}
