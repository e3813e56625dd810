package selfprobe_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"sigs.k8s.io/controller-runtime/pkg/webhook"
	webhookadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/selfprobe"
)

// In an operator the address is 127.0.0.1:9443, and the check goes to mgr.AddReadyzCheck.
func ExampleChecker() {
	mux := http.NewServeMux()
	server := httptest.NewTLSServer(mux)
	defer server.Close()

	check := selfprobe.Checker(selfprobe.Target{Address: server.Listener.Addr().String(), Path: "/validate", Insecure: true})
	fmt.Println("before:", diagnosis.ReasonOf(check(nil)))

	mux.Handle("/validate", &webhook.Admission{Handler: webhookadmission.HandlerFunc(
		func(context.Context, webhook.AdmissionRequest) webhook.AdmissionResponse { return webhook.Allowed("") })})
	fmt.Println("after:", check(nil))
	// Output:
	// before: PathNotFound
	// after: <nil>
}

func ExampleClassify() {
	fmt.Println(selfprobe.Classify(`failed calling webhook "vwidget.example.com": no endpoints available for service "webhook-service"`))
	// Output: NoEndpoints
}
