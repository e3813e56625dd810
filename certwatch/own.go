package certwatch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
)

const ownName = "the server's own GetCertificate"

type getCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// errAskedItself shows that the user's function is only the Watcher's, wrapped.
var errAskedItself = errors.New("the certificate watcher asked itself")

// questionKey marks the context of a handshake that a Watcher made to ask.
type questionKey struct{ asker *Watcher }

func (w *Watcher) isOwnQuestion(hello *tls.ClientHelloInfo) bool {
	return hello != nil && hello.Context() != nil && hello.Context().Value(questionKey{w}) != nil
}

// delegate returns a function that serves exactly what own does, and takes note.
func (w *Watcher) delegate(own getCertificate, static []tls.Certificate) getCertificate {
	w.observe(func(seen *observations, _ *pair) {
		seen.delegated = true
		w.own = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			certificate, err := own(hello)
			if certificate == nil && err == nil && len(static) > 0 {
				return &static[0], nil // crypto/tls falls back on these.
			}
			return certificate, err
		}
	})
	w.askOwn.raise()
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		certificate, err := own(hello)
		// Anybody can connect, so a refusal, or the answer for another name, is no news.
		if err == nil && certificate != nil && w.concernsEntries(hello) {
			w.sawOwn(certificate, nil)
		}
		return certificate, err
	}
}

func (w *Watcher) concernsEntries(hello *tls.ClientHelloInfo) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return hello != nil && (len(w.seen.entries) == 0 ||
		slices.ContainsFunc(w.seen.entries, func(e entry) bool { return e.ServerName == hello.ServerName }))
}

func (w *Watcher) sawOwn(certificate *tls.Certificate, err error) {
	w.mu.Lock()
	last, delegated := w.seen.own, w.seen.delegated
	w.mu.Unlock()

	const fix = "make it return a certificate, or remove it from TLSOpts to have the files watched"
	var next reading
	switch {
	case !delegated:
		return
	case err != nil:
		next = missing(ownName+" fails", err.Error(), fix)
	case certificate == nil || len(certificate.Certificate) == 0:
		next = missing(ownName+" returns no certificate", "", fix)
	case last.fault == nil && last.pair.is(certificate):
		return
	default:
		// A copy, for its owner may renew it in place.
		copied := *certificate
		copied.Certificate = slices.Clone(copied.Certificate)
		next = readChain(&copied, "the result of "+ownName)
	}
	if next.pair == nil && next.same(last) {
		return
	}
	w.observe(func(seen *observations, _ *pair) {
		if seen.own.fault = next.fault; next.pair != nil {
			seen.own.pair = next.pair
		}
	})
}

// followOwn asks now and then, because callers keep their connections for long.
func (w *Watcher) followOwn(ctx context.Context) {
	for delay := slowPoll; w.askOwn.wait(ctx, delay); {
		w.mu.Lock()
		own, delegated, serverName := w.own, w.seen.delegated, w.seen.expectedName()
		w.mu.Unlock()
		if delay = slowPoll; !delegated {
			continue
		}
		certificate, err := ask(context.WithValue(ctx, questionKey{w}, true), own, serverName)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errAskedItself):
			w.observe(func(seen *observations, _ *pair) { seen.delegated = false })
		default:
			if w.sawOwn(certificate, err); w.State().Fault != nil {
				delay = fastPoll
			}
		}
	}
}

// expectedName is the best guess at what the API server will ask for.
func (o *observations) expectedName() string {
	switch {
	case len(o.entries) > 0:
		return o.entries[0].ServerName
	case o.own.pair != nil && len(o.own.pair.leaf().DNSNames) > 0:
		return o.own.pair.leaf().DNSNames[0]
	}
	return ""
}

// ask starts a handshake in memory, so that own gets a real hello, with a
// connection and a context. It does not wait for an own that ignores ctx.
func ask(ctx context.Context, own getCertificate, serverName string) (*tls.Certificate, error) {
	type answer struct {
		certificate *tls.Certificate
		err         error
	}
	answers := make(chan answer, 1)
	clientEnd, serverEnd := net.Pipe()
	go func() {
		var got answer
		defer func() {
			// net/http would survive this panic, so the process must.
			if cause := recover(); cause != nil {
				got.err = fmt.Errorf("panic: %v", cause)
			}
			_ = serverEnd.Close()
			answers <- got
		}()
		_ = tls.Server(serverEnd, &tls.Config{
			MinVersion: tls.VersionTLS12,
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				got.certificate, got.err = own(hello)
				return nil, errors.New("the handshake has served its purpose")
			},
		}).HandshakeContext(ctx)
	}()
	//nolint:gosec // The handshake ends before there is anything to verify.
	_ = tls.Client(clientEnd, &tls.Config{ServerName: serverName, InsecureSkipVerify: true}).HandshakeContext(ctx)
	_ = clientEnd.Close()
	select {
	case got := <-answers:
		return got.certificate, got.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
