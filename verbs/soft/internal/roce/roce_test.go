package roce

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/verbs"
)

func unhex(t testing.TB, text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return b
}

func envelope(from, to string, id uint16) *Envelope {
	return &Envelope{netip.MustParseAddrPort(from), netip.MustParseAddrPort(to), id}
}

// The packet is a congestion notice that a ConnectX-4 Lx sent.
func TestCRCOfACapture(t *testing.T) {
	packet := unhex(t, "8100ffff 40000118 00000000"+strings.Repeat("00", 16)+"82fd002a")
	var c Checker
	e, got := envelope("10.0.17.1:0", "10.0.18.1:4791", 0x718c), make([]byte, CRCSize)
	c.Begin(e, len(packet), packet[:28]).Put(got)
	require.Equal(t, packet[28:], got)
	require.True(t, c.Verify(e, packet, 0))

	e.ID = 0
	require.True(t, c.Verify(e, packet, 0x718c))
	require.False(t, c.Verify(e, packet, 0x718b))
}

func TestCRCOnIPv6(t *testing.T) {
	covered := unhex(t, "ffffffffffffffff 6fffffff 001c 11 ff fd000000000000000000000000000001 fd000000000000000000000000000002"+
		"c001 12b7 001c ffff 1140ffff ff000012 00000034 1f000001")
	packet := binary.LittleEndian.AppendUint32(unhex(t, "1140ffff 00000012 00000034 1f000001"), crc32.ChecksumIEEE(covered))
	require.True(t, new(Checker).Verify(envelope("[fd00::1]:49153", "[fd00::2]:4791", 0), packet, 0))
	require.False(t, new(Checker).Verify(envelope("[fd00::3]:49153", "[fd00::2]:4791", 0), packet, math.MaxUint16))
}

func seal(e *Envelope, body []byte) []byte {
	packet := append(bytes.Clone(body), 0, 0, 0, 0)
	new(Checker).Begin(e, len(packet), body[:bthSize]).Add(body[bthSize:]).Put(packet[len(body):])
	return packet
}

func TestIdentificationIsSolvedAtEverySize(t *testing.T) {
	source, body := rand.NewChaCha8([32]byte{}), make([]byte, MaxMTU+Overhead-CRCSize)
	_, _ = source.Read(body)
	for size := bthSize; size <= len(body); size += 4 {
		id := uint16(source.Uint64()) | 64
		packet, guess := seal(envelope("10.0.0.1:5", "10.0.0.2:6", id), body[:size]), envelope("10.0.0.1:5", "10.0.0.2:6", 3)
		require.True(t, new(Checker).Verify(guess, packet, id), size)
		require.False(t, new(Checker).Verify(guess, packet, id-1), size)
	}
}

func TestEveryFlippedBitIsCaughtButForTheCongestionByte(t *testing.T) {
	for _, e := range []*Envelope{envelope("10.0.0.1:5", "10.0.0.2:6", 7), envelope("[fd00::1]:5", "[fd00::2]:6", 0)} {
		packet := seal(e, make([]byte, 1024+28))
		for bit := range 8 * len(packet) {
			packet[bit/8] ^= 1 << (bit % 8)
			require.Equal(t, bit/8 == 4, new(Checker).Verify(e, packet, 63), bit)
			packet[bit/8] ^= 1 << (bit % 8)
		}
	}
}

var remote = verbs.Remote{Start: 0x0102030405060708, Key: 0xa1a2a3a4}

var layouts = []struct {
	header  Header
	payload string
	wire    string
}{
	{Header{Opcode: Segment(SendFirst, false, true, true), QP: 0x123456, PSN: 0xabcdef, AckRequest: true, Imm: 0xb1b2b3b4}, "x",
		"0370ffff 00123456 80abcdef b1b2b3b4 78000000"},
	{Header{Opcode: Segment(WriteFirst, true, true, true), Remote: remote, Length: 2, Imm: 9}, "xy",
		"0b60ffff 00000000 00000000 0102030405060708 a1a2a3a4 00000002 00000009 78790000"},
	{Header{Opcode: Segment(WriteFirst, false, false, true)}, "wxyz", "0740ffff 00000000 00000000 7778797a"},
	{Header{Opcode: ReadRequest, Remote: remote, Length: 0x10000}, "", "0c40ffff 00000000 00000000 0102030405060708 a1a2a3a4 00010000"},
	{Header{Opcode: ReadResponse(false, true), Syndrome: Accepted, Messages: 5}, "xyz", "0f50ffff 00000000 00000000 1f000005 78797a00"},
	{Header{Opcode: Ack, Syndrome: AccessError, Messages: 0x010203}, "", "1140ffff 00000000 00000000 62010203"},
	{Header{Opcode: AtomicAck, Original: 0x1122334455667788}, "", "1240ffff 00000000 00000000 00000000 1122334455667788"},
	{Header{Opcode: CompareSwap, Remote: remote, Operand: 1, Compare: 2}, "",
		"1340ffff 00000000 00000000 0102030405060708 a1a2a3a4 0000000000000001 0000000000000002"},
}

func encode(h Header, payload []byte) []byte {
	return append(append(h.Append(nil, len(payload)), payload...), make([]byte, Pad(len(payload))+CRCSize)...)
}

func TestLayouts(t *testing.T) {
	for _, l := range layouts {
		wire := unhex(t, l.wire+"00000000")
		require.Equal(t, wire, encode(l.header, []byte(l.payload)))
		var p Packet
		require.True(t, p.Parse(wire))
		require.Equal(t, Packet{l.header, []byte(l.payload)}, p)
	}
}

func TestParseDrops(t *testing.T) {
	for why, wire := range map[string]string{
		"short":             "0440ffff 00000000 00000000",
		"no room for RETH":  "0a40ffff 00000000 00000000 00000000 00000000",
		"no room for a pad": "0450ffff 00000000 00000000 00000000",
		"ragged":            "0440ffff 00000000 00000000 00 00000000",
		"version":           "0441ffff 00000000 00000000 00000000",
		"partition":         "04408001 00000000 00000000 00000000",
		"transport":         "2440ffff 00000000 00000000 00000000",
		"long":              "0440ffff 00000000 00000000" + strings.Repeat("00", MaxMTU+Overhead),
	} {
		require.False(t, new(Packet).Parse(unhex(t, wire)), why)
	}
}

func TestSequenceNumbersWrap(t *testing.T) {
	require.EqualValues(t, 1, After(Mask24, 2))
	require.EqualValues(t, Mask24, After(0, -1))
	require.EqualValues(t, 2, Distance(1, Mask24))
	require.EqualValues(t, -2, Distance(Mask24, 1))
	require.EqualValues(t, -1<<23, Distance(1<<23, 0))
}

func TestNotReadyDelays(t *testing.T) {
	for code, micros := range map[Syndrome]time.Duration{1: 10, 2: 20, 3: 30, 4: 40, 5: 60, 12: 640, 13: 960, 31: 491520, 0: 655360} {
		delay := micros * time.Microsecond
		require.Equal(t, delay, (0x20 | code).Delay())
		require.Equal(t, 0x20|code, NotReady(delay))
		require.Equal(t, 0x20|code, NotReady(delay-1))
	}
	require.EqualValues(t, 0x20, NotReady(time.Hour))
}

func FuzzParse(f *testing.F) {
	for _, l := range layouts {
		f.Add(encode(l.header, []byte(l.payload)))
	}
	e := envelope("10.0.0.1:5", "10.0.0.2:6", 0)
	f.Fuzz(func(t *testing.T, b []byte) {
		var p, again Packet
		if !p.Parse(b) {
			return
		}
		sealed := seal(e, b[:len(b)-CRCSize])
		require.Equal(t, bytes.Equal(b, sealed), new(Checker).Verify(e, b, 0))
		require.True(t, again.Parse(encode(p.Header, p.Payload)))
		require.Equal(t, p, again)
	})
}
