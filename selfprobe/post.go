package selfprobe

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	admissionv1beta1 "k8s.io/api/admission/v1beta1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

const (
	// maxReplySize holds the conversion of ten objects of the largest size that etcd stores.
	maxReplySize  = 16 << 20
	maxHeaderSize = 1 << 20
)

// reviewCodec reads a reply whatever its Content-Type, like the API server's.
var reviewCodec = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(admissionv1.SchemeGroupVersion, &admissionv1.AdmissionReview{})
	scheme.AddKnownTypes(admissionv1beta1.SchemeGroupVersion, &admissionv1beta1.AdmissionReview{})
	scheme.AddKnownTypes(apiextensionsv1.SchemeGroupVersion, &apiextensionsv1.ConversionReview{})
	scheme.AddKnownTypes(apiextensionsv1beta1.SchemeGroupVersion, &apiextensionsv1beta1.ConversionReview{})
	return serializer.NegotiatedSerializerWrapper(runtime.SerializerInfo{Serializer: serializer.NewCodecFactory(scheme).LegacyCodec()})
})

// post goes through client-go's REST client, as the API server does, and so
// shares its handling of paths, status codes, Retry-After and encodings.
func (c *call) post(ctx context.Context, review, reply runtime.Object) error {
	body, err := json.Marshal(review)
	if err != nil {
		return invalidOption("the request cannot be encoded", err, "give its objects as JSON")
	}
	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), c.target.Timeout)
	defer cancel()

	transport := &http.Transport{
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: maxHeaderSize,
		// The transport's own context would let a dial outlive the call.
		DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return c.connect(ctx) },
	}
	defer transport.CloseIdleConnections()
	client, err := rest.UnversionedRESTClientForConfigAndClient(&rest.Config{
		Host:                      "https://" + c.host(),
		APIPath:                   c.target.Path,
		ContentConfig:             rest.ContentConfig{ContentType: runtime.ContentTypeJSON, NegotiatedSerializer: reviewCodec()},
		QPS:                       -1,
		WarningHandlerWithContext: rest.NoWarnings{},
	}, &http.Client{Transport: &confined{call: c, next: transport}})
	if err != nil {
		return invalidOption("the target does not make a URL", err, "correct its ServerName and Address")
	}

	deadline, _ := ctx.Deadline()
	err = client.Post().SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).
		Timeout((time.Until(deadline) + time.Second - 1).Truncate(time.Second)).Do(ctx).Into(reply)
	if err != nil {
		return c.explain(err)
	}
	return nil
}

// confined keeps a call on its target, and its reply within the limit.
type confined struct {
	call *call
	next http.RoundTripper
}

var errRedirected = errors.New("the reply redirects to another server")

func (t *confined) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Response != nil && (request.URL.Scheme != "https" || request.URL.Host != t.call.host()) {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, errRedirected
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	t.call.note(func(p *progress) { p.status = response.StatusCode })
	response.Body = http.MaxBytesReader(nil, response.Body, maxReplySize)
	return response, nil
}
