package devx

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/warpbell/warpbell/ibgda/mlx5/internal/nictest"
)

func TestConstantsMatchTheHeaders(t *testing.T) {
	nictest.Hold(t, nictest.Constants(t, "abi.go", "fields.go"))
}

func TestStructuresMatchTheHeaders(t *testing.T) {
	var claims []nictest.Claim
	claim := func(name string, value uintptr, format string, args ...any) {
		claims = append(claims, nictest.Claim{Name: name, Expression: fmt.Sprintf(format, args...), Value: fmt.Sprint(value)})
	}
	for _, typ := range []reflect.Type{
		reflect.TypeFor[contextAttributes](), reflect.TypeFor[umemRequest](), reflect.TypeFor[umem](), reflect.TypeFor[uar](),
		reflect.TypeFor[addressVector](), reflect.TypeFor[addressInfo](), reflect.TypeFor[domainInfo](), reflect.TypeFor[objectQuery](),
	} {
		c := "struct " + typ.Field(0).Tag.Get("c")
		claim(typ.Name(), 1, "sizeof(%s) <= %d", c, typ.Size())
		for i := 1; i < typ.NumField(); i++ {
			if f, member := typ.Field(i), typ.Field(i).Tag.Get("c"); f.Name != "_" || member != "" {
				claim(typ.Name()+"."+f.Name, f.Offset, "offsetof(%s, %s)", c, member)
				claim(typ.Name()+"."+f.Name, f.Type.Size(), "sizeof(((%s *)0)->%s)", c, member)
			}
		}
	}
	nictest.Hold(t, claims)
}

func TestStatusesMatchTheHeaders(t *testing.T) {
	names := map[string]string{
		"internal error": "INT", "bad operation": "BAD_OP", "bad parameter": "BAD_PARAM", "bad system state": "BAD_SYS_STATE",
		"bad resource": "BAD_RES", "limits exceeded": "LIM", "bad resource state": "BAD_RES_STATE", "bad index": "IX",
		"no resources": "NO_RES", "bad queue pair state": "BAD_QP_STATE", "bad input length": "BAD_INP_LEN", "bad output length": "BAD_OUTP_LEN",
	}
	var claims []nictest.Claim
	for status, text := range statusNames {
		expression := "MLX5_CMD_STAT_" + names[text] + "_ERR"
		if text == "resource busy" {
			expression = "MLX5_CMD_STAT_RES_BUSY"
		}
		claims = append(claims, nictest.Claim{Name: text, Expression: expression, Value: fmt.Sprint(status)})
	}
	nictest.Hold(t, claims)
}
