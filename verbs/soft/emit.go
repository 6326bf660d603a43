package soft

import "github.com/warpbell/warpbell/verbs/soft/internal/roce"

// emit sends the other end a packet, at the latest when the device is unlocked.
func (q *qp) emit(h *roce.Header, payload [][]byte) {
	size := 0
	for _, piece := range payload {
		size += len(piece)
	}
	crc := q.beginPacket(h, size)
	for _, piece := range payload {
		crc = crc.Add(piece)
		q.d.socket.Sender.Add(piece)
	}
	q.endPacket(crc, size)
}

// emitSnapshot is emit for a payload that may change at any moment, which must not spoil the CRC.
func (q *qp) emitSnapshot(h *roce.Header, payload []byte) {
	crc := q.beginPacket(h, len(payload))
	room := q.d.socket.Sender.Reserve(len(payload))
	snapshot(room, payload)
	q.endPacket(crc.Add(room), len(payload))
}

func (q *qp) beginPacket(h *roce.Header, payload int) roce.CRC {
	socket, headers := q.d.socket, h.Opcode.HeaderSize()
	size := headers + payload + roce.Pad(payload) + roce.CRCSize
	envelope := roce.Envelope{From: socket.Local, To: q.to.Addr, ID: socket.Sender.Begin(q.to, size)}
	h.QP = q.peerQP
	return q.d.checker.Begin(&envelope, size, h.Append(socket.Sender.Reserve(headers)[:0], payload))
}

func (q *qp) endPacket(crc roce.CRC, payload int) {
	pad := roce.Pad(payload)
	tail := q.d.socket.Sender.Reserve(pad + roce.CRCSize)
	if pad > 0 {
		clear(tail[:pad])
		crc = crc.Add(tail[:pad])
	}
	crc.Put(tail[pad:])
}
