package certchain

import (
	"bytes"
	"encoding/base64"
)

const (
	// MaxPEMSize is more than a Secret or a webhook configuration can hold.
	MaxPEMSize = 4 << 20
	// TooLarge describes input above MaxPEMSize.
	TooLarge = "it is larger than the limit of 4 MiB"

	byteOrderMark = "\ufeff"
	pemStart      = "-----BEGIN "
)

// StripByteOrderMarks removes every mark, for joined files have one each.
func StripByteOrderMarks(data []byte) []byte {
	return bytes.ReplaceAll(data, []byte(byteOrderMark), nil)
}

// WhyNotPEM says why no PEM block was found in data. It quotes none of it, for it may be a key.
func WhyNotPEM(data []byte) string {
	has := func(text string) bool { return bytes.Contains(data, []byte(text)) }
	switch {
	case has("-\x00B\x00E\x00G\x00I\x00N\x00"):
		return "it is saved as UTF-16, not as UTF-8 or ASCII"
	case has(byteOrderMark + pemStart):
		return "a byte order mark hides its BEGIN line"
	case has(`-----\n`), has(`-----\r\n`):
		return `its line breaks are written out as \n`
	case has(pemStart) && !has("-----END "):
		return "it is cut off before the END line"
	case has(pemStart) && bytes.Count(bytes.TrimSpace(data), []byte("\n")) == 0:
		return "it has lost its line breaks"
	case has(pemStart) && !bytes.HasPrefix(data, []byte(pemStart)) && !has("\n"+pemStart):
		return "its BEGIN line is indented or quoted"
	case has(pemStart):
		return "its PEM block is damaged"
	case len(data) > 1 && data[0] == 0x30 && data[1] > 0x80:
		return "it is binary (DER or PKCS#12), not PEM"
	}
	// What was decoded before an error is enough to recognise.
	if decoded, _ := base64.StdEncoding.AppendDecode(nil, bytes.TrimSpace(data)); bytes.Contains(decoded, []byte(pemStart)) {
		return "it is encoded in base64 once too often"
	}
	return "it holds no PEM block"
}
