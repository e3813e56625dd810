package diagnosis_test

import (
	"fmt"

	"github.com/webhookready/webhookready/diagnosis"
)

func ExampleReasonOf() {
	err := fmt.Errorf("installing: %w", &diagnosis.Finding{
		Reason:   diagnosis.ServicePortMissing,
		Cause:    "Service system/hook has no TCP port 443",
		Evidence: "its ports are 8443/TCP",
		Fix:      "add the port",
	})
	if diagnosis.ReasonOf(err) == diagnosis.ServicePortMissing {
		fmt.Println(err)
	}
	// Output: installing: ServicePortMissing: Service system/hook has no TCP port 443. Evidence: its ports are 8443/TCP. Fix: add the port
}
