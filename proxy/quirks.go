package proxy

import (
	"regexp"
	"time"
)

// quirks says how Gantry departs from the plain protocol for one SDK. What every SDK can take is not listed here but
// simply done: one handle per delivery, bodies uncompressed, one result per message, OK for a stale push handle,
// and never two messages of one key in a push consumer's batch.
type quirks struct {
	// digest is the cheapest body checksum whose text form the SDK is known to agree on.
	digest digestForm
	// emptyPushIsOK answers a push consumer's empty poll with OK instead of MESSAGE_NOT_FOUND.
	emptyPushIsOK bool
	// singleFIFO limits the batch of a push consumer in FIFO mode to one message.
	singleFIFO bool
	// exponentialOnly sends the retry policy in its exponential form.
	exponentialOnly bool
	// millisAsSeconds matches the releases that read a backoff's seconds as milliseconds, and so are sent those.
	millisAsSeconds *regexp.Regexp
	// firstSettingsDelay holds the first settings reply back.
	firstSettingsDelay time.Duration
	// routeDelay holds every route back.
	routeDelay time.Duration
	// noDeliveryFrame leaves the delivery_timestamp frame out of a receive's reply.
	noDeliveryFrame bool
}

// quirksByLanguage is keyed by the x-mq-language header, which every call carries: an instance that never saw a
// client's settings treats it the same.
var quirksByLanguage = map[string]quirks{
	"JAVA": {digest: crc32Hex},
	"PYTHON": {
		digest:     crc32PaddedHex,
		routeDelay: 25 * time.Millisecond, // Its start fails if the route is there before the asking thread waits for it.
	},
	"GO": {
		digest:        crc32Hex,
		emptyPushIsOK: true, // It counts a poll as in flight for ever after MESSAGE_NOT_FOUND, which slows its stop.
	},
	"HTTP": { // Node.js
		digest:             crc32Decimal,
		exponentialOnly:    true,                                // Under any other policy it tries a FIFO message only once.
		millisAsSeconds:    regexp.MustCompile(`^1\.0\.[0-8]$`), // A release that mends this would wait a thousandfold.
		firstSettingsDelay: 500 * time.Millisecond,              // It hangs at start if the reply overtakes its last route query.
	},
	"CPP":  {singleFIFO: true},      // It nacks a batch of one, but retries a larger one for ever.
	"RUST": {noDeliveryFrame: true}, // It takes the frame for each message's own delivery time.
}
